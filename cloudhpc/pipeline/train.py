"""patch store -> run"""

import logging
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from cloudhpc.arguments import public
from cloudhpc.errors import CloudhpcError, require
from cloudhpc.methods import METHODS
from cloudhpc.parallel.signals import stop_requests
from cloudhpc.parallel.team import join_team
from cloudhpc.settings import PathArg, chosen, require_same
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.run import Recipe, Run
from cloudhpc.store.scaling import Scaling
from cloudhpc.training.batches import Batches, Lanes
from cloudhpc.training.loop import fit
from cloudhpc.training.method import Method, TrainSettings
from cloudhpc.training.stepper import Stepper

log = logging.getLogger(__name__)


@public
def train(
    method: str,
    store: PathArg,
    out: PathArg,
    *,
    preset: str = "paper",
    config: PathArg | None = None,
    device: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Path:
    """Train `method` on a patch store, in the run folder `out`. Repeating the call resumes it.

    `settings` override the TOML file `config`, which overrides the preset. Under torchrun, srun or mpirun,
    call it on every rank. SIGTERM or SIGUSR1 makes it save and raise `Stopped`.
    """
    with join_team(device) as team, stop_requests() as stop_asked, ExitStack() as stack:
        resolved = team.each(lambda: _settings(method, preset, config, settings))
        patches, run = team.each(lambda: PatchStore(store)), Run(out)
        lanes = Lanes(len(patches), resolved.batch_size, resolved.seed)
        size, steps = lanes.batch_size, resolved.epochs * lanes.per_epoch if resolved.steps is None else resolved.steps
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(resolved.seed)
            network = team.each(lambda: _network(method, resolved, patches))

        def open_run() -> Scaling:
            least, most = network.smallest_pass * team.size, len(patches)
            require(size <= most or not steps, f"batch_size is {size}, but {store} has only {most} patches")
            require(size >= least, f"batch_size is {size}, but {method} on {team.size} rank(s) needs {least} or more")
            require(
                steps != network.presets[preset].steps or steps >= network.fewest_epochs * lanes.per_epoch,
                f"{steps:,} steps are under {network.fewest_epochs} epochs of {store}, and {method} renews its classes "
                "once an epoch. Give --epochs, or cut a smaller store with --sample",
            )
            stack.enter_context(run.locked())
            return _prepare(run, method, network, patches, steps, overwrite)

        scaling = team.lead(open_run)
        weights = sum(weight.numel() for weight in network.parameters() if weight.requires_grad)
        log.info(f"Training {method}: {weights:,} weights, {len(patches):,} patches, {steps:,} steps of {size:,}")
        if steps:
            batches = Batches(patches, scaling, lanes, network.draws, team)
            try:
                fit(Stepper(network, team), batches, steps, run, stop_asked)
            except torch.OutOfMemoryError:
                raise CloudhpcError("the GPU is out of memory. Lower micro_batch_size, or resident_gib") from None
    return run.folder


def _settings(method: str, preset: str, config: PathArg | None, options: dict[str, Any]) -> TrainSettings:
    require(method in METHODS, f"unknown method {method!r}; the methods are {', '.join(METHODS)}")
    presets = METHODS[method].presets
    require(preset in presets, f"unknown preset {preset!r}; the presets are {', '.join(presets)}")
    resolved = presets[preset]
    for values in (chosen(config, {}), chosen(None, options)):
        require(not {"epochs", "steps"} <= values.keys(), "give epochs or steps, not both")
        # A preset's options are for its own backbone.
        displaced = {"steps": None} if "epochs" in values else {}
        resolved = resolved.updated(displaced | ({"backbone_options": {}} if "backbone" in values else {}) | values)
    return resolved


def _network(method: str, settings: TrainSettings, patches: PatchStore) -> Method:
    try:
        return METHODS[method](settings, patches.pixels.shape[1:], len(patches))
    except (RuntimeError, TypeError) as error:  # how PyTorch refuses a size
        raise CloudhpcError(f"can't build a network of these sizes: {str(error).splitlines()[0]}") from None


def _prepare(run: Run, method: str, network: Method, patches: PatchStore, steps: int, overwrite: bool) -> Scaling:
    """Leaves the run with a header and a checkpoint."""
    settings, fresh = asdict(network.settings), overwrite or not run.checkpoint.exists()
    if fresh:
        network.initialise()  # first, so that a wrong init costs no earlier run
        scaling = Scaling.learn(patches)
        run.checkpoint.unlink(missing_ok=True)
    else:
        stored, wanted = (run.read_header(), {"method": method, "store": patches.fingerprint, "settings": settings})
        require_same(run.folder, {"method": stored["method"]}, {"method": method})
        stored["settings"] |= {key: settings[key] for key in settings if key in network.settings.adjustable}
        require_same(run.folder, {key: stored[key] for key in wanted}, wanted)
        scaling = Recipe.parse(stored).scaling
    recipe = Recipe(method, settings, patches.source, patches.pixels.shape[1:], scaling)
    run.write_header(recipe, patches.fingerprint, steps)
    if fresh:
        run.forget_metrics_after(0)
        run.save({"step": 0, "weights": network.state_dict()})
    return scaling
