"""Steps, metrics and checkpoints. Every rank runs this, and all take each decision at the same step."""

import logging
import math
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from functools import partial

import torch

from cloudhpc.errors import CloudhpcError, Stopped, require
from cloudhpc.parallel.signals import StopRequest
from cloudhpc.progress import Progress
from cloudhpc.store.run import Run
from cloudhpc.training import fused
from cloudhpc.training.batches import Batch, Batches
from cloudhpc.training.method import Terms
from cloudhpc.training.metrics import Window, in_words, recording
from cloudhpc.training.schedules import Moment
from cloudhpc.training.stepper import Stepper
from cloudhpc.training.watch import CollapseWatch

log = logging.getLogger(__name__)

STEPS_BETWEEN_METRICS = 20  # reading a loss stalls a GPU


def fit(stepper: Stepper, batches: Batches, steps: int, run: Run, stop_asked: StopRequest) -> None:
    """Train from the run's checkpoint up to `steps`."""
    method, team, settings, per_epoch = (stepper.method, stepper.team, stepper.method.settings, batches.lanes.per_epoch)
    start = _resume(stepper, run, steps)
    if start >= steps:
        return
    batches.settle(settings.resident_gib, halved=stepper.mixed)
    library, data = "apex" if fused.has_apex(team.device) else "PyTorch", batches.resident
    log.info(f"{stepper.precision}, {library}'s fused optimizer, patches {'streamed' if data is None else 'resident'}")

    window, watch, saved = (Window(settings.batch_size, team.device), CollapseWatch(start, steps), time.monotonic())
    with ExitStack() as stack:
        record = None if team.rank else stack.enter_context(recording(run, start, settings.tensorboard))
        stream = stack.enter_context(closing(batches.stream(range(start, steps))))
        progress = stack.enter_context(Progress("Training", steps, "step", start))

        def conclude(moment: Moment, metrics: Mapping[str, float], save: bool, stop: bool) -> None:
            """On rank 0."""
            assert record
            done = moment.step + 1
            _require_finite(math.isfinite(metrics["loss"]), done, run)
            rate = stepper.optimizer.param_groups[0]["lr"]
            record(done, {"epoch": done / per_epoch, "learning_rate": rate, **metrics})
            collapse = method.collapse(metrics, moment)
            if watch.is_lasting(collapse, done) and settings.stop_on_collapse:
                raise CloudhpcError(f"stopped at step {done:,}: {collapse}. To go on, set stop_on_collapse = false")
            if save:
                state = stepper.state()
                _require_finite(all(weight.isfinite().all() for weight in state["weights"].values()), done, run)
                run.save({"step": done, **state})
            if stop:
                raise Stopped(f"Saved at step {done:,} of {steps:,} and stopped, as asked. Repeat the command to go on")

        for step, terms in enumerate(take_steps(stepper, batches, range(start, steps), window.timed(stream)), start):
            moment, last = Moment(step, steps, per_epoch), step + 1 == steps
            window.add(terms)
            overdue = time.monotonic() - saved > settings.checkpoint_minutes * 60
            stop, overdue = team.sum(torch.tensor([bool(stop_asked), overdue], dtype=torch.int32)).bool().tolist()
            if not (stop or last or (step + 1) % STEPS_BETWEEN_METRICS == 0):
                progress.advance()
                continue
            metrics, save = window.close(), stop or last or overdue
            progress.advance(note=in_words(metrics))
            if save:
                method.synchronise(team)
                saved = time.monotonic()
            team.lead(partial(conclude, moment, metrics, save, stop and not last))


def take_steps(stepper: Stepper, batches: Batches, steps: range, stream: Iterator[Batch]) -> Iterator[Terms]:
    """`stream` gives the batches of `steps`, which run to the end of training."""
    per_epoch = batches.lanes.per_epoch
    for step in steps:
        moment = Moment(step, steps.stop, per_epoch)
        if step % per_epoch == 0:
            coming = (part for batch in batches.stream(range(step, step + per_epoch)) for part in stepper.passes(batch))
            with torch.no_grad(), stepper.autocast():
                stepper.method.before_epoch(moment, coming, stepper.team)
        yield stepper(next(stream), moment)


def _resume(stepper: Stepper, run: Run, steps: int) -> int:
    team = stepper.team
    state = team.each(run.load)
    signs = team.gather((state["step"], sum(zlib.crc32(one.numpy().tobytes()) for one in state["weights"].values())))
    team.lead(lambda: require(len(set(signs)) == 1, f"{run.checkpoint} differs between ranks; use a shared folder"))
    stepper.load(state)
    if start := state["step"]:
        log.info(f"Resuming from step {start:,}" if start < steps else f"Already trained for {start:,} steps")
    return start


def _require_finite(finite: bool, step: int, run: Run) -> None:
    require(
        finite,
        f"training diverged by step {step:,}: the loss or the weights are not finite. {run.checkpoint} is left "
        "as it was. Start again with a lower learning_rate",
    )
