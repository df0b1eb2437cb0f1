"""patch store -> run"""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from cloudhpc.errors import require
from cloudhpc.methods import METHODS
from cloudhpc.pipeline.devices import pick_device, require_one_process
from cloudhpc.settings import PathArg, chosen, require_same
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.run import Recipe, Run
from cloudhpc.store.scaling import Scaling
from cloudhpc.training.batches import Batches
from cloudhpc.training.loop import fit

log = logging.getLogger(__name__)

FREE_TO_CHANGE = ("epochs", "steps", "checkpoint_minutes", "feature")  # when a run is resumed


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

    `settings` override the TOML file `config`, which overrides the preset.
    """
    require_one_process("train")
    require(method in METHODS, f"unknown method {method!r}; the methods are {', '.join(METHODS)}")
    kind = METHODS[method]
    require(preset in kind.presets, f"unknown preset {preset!r}; the presets are {', '.join(kind.presets)}")
    resolved = kind.presets[preset]
    for values in (chosen(config, {}), chosen(None, settings)):
        require(not {"epochs", "steps"} <= values.keys(), "give epochs or steps, not both")
        resolved = resolved.updated(({"steps": None} if "epochs" in values else {}) | values)
    target, patches, run = pick_device(device), PatchStore(store), Run(out)
    size = resolved.batch_size
    require(
        size <= len(patches), f"batch_size is {size}, but {store} has only {len(patches)} patches; lower it"
    )

    with run.locked():
        if overwrite:
            run.checkpoint.unlink(missing_ok=True)
        if run.checkpoint.exists():
            stored = run.read_header()
            wanted = {"method": method, "store": patches.fingerprint, "settings": asdict(resolved)}
            stored["settings"] |= {key: getattr(resolved, key) for key in FREE_TO_CHANGE}
            require_same(out, {key: stored[key] for key in wanted}, wanted)
            scaling = Recipe.parse(stored).scaling
        else:
            scaling = Scaling.learn(patches)
        recipe = Recipe(method, asdict(resolved), patches.source, patches.pixels.shape[1:], scaling)
        batches = Batches(patches, scaling, size, resolved.seed)
        steps = resolved.epochs * batches.per_epoch if resolved.steps is None else resolved.steps
        run.write_header(recipe, patches.fingerprint, steps)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(resolved.seed)
            network = kind(resolved, recipe.patch_shape)
        weights = sum(weight.numel() for weight in network.parameters())
        log.info(
            f"Training {method} on {target}: {weights:,} weights, {len(patches):,} patches, {steps:,} steps"
        )
        fit(network, batches, steps, run, target)
    return run.folder
