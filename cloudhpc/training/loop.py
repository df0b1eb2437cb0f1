"""Steps, metrics and checkpoints."""

import logging
import math
import resource
import time
from collections import defaultdict

import torch

from cloudhpc.errors import CloudhpcError
from cloudhpc.progress import Progress
from cloudhpc.store.run import Run
from cloudhpc.training.batches import Batches
from cloudhpc.training.method import Method

log = logging.getLogger(__name__)

STEPS_BETWEEN_METRICS = 20  # reading a loss stalls a GPU


def fit(method: Method, batches: Batches, steps: int, run: Run, device: torch.device) -> None:
    """Train up to `steps`, from the run's checkpoint if it has one."""
    method.to(device).train()
    optimizer = method.make_optimizer()

    def save(step: int) -> None:
        weights = method.state_dict()
        _require_finite(all(weight.isfinite().all() for weight in weights.values()), step, run)
        run.save({"step": step, "weights": weights, "optimizer": optimizer.state_dict()})

    if not run.checkpoint.exists():
        save(0)
    state = run.load()
    method.load_state_dict(state["weights"])
    optimizer.load_state_dict(state["optimizer"])
    start = state["step"]
    run.forget_metrics_after(start)
    if start:
        log.info(f"Resuming from step {start:,}" if start < steps else f"Already trained for {start:,} steps")

    window, saved = _Window(), time.monotonic()
    with Progress("Training", steps, "step", start) as progress:
        for step, patches in enumerate(batches.stream(range(start, steps), device), start):
            rate = method.learning_rate((step + 0.5) / steps)
            for group in optimizer.param_groups:
                group["lr"] = rate
            terms = method(patches, batches.random(step))
            terms["loss"].backward()
            torch.nn.utils.clip_grad_norm_(method.parameters(), method.settings.max_gradient_norm)
            optimizer.step()
            optimizer.zero_grad()
            window.add(terms)

            done, note = step + 1, ""
            if done % STEPS_BETWEEN_METRICS == 0 or done == steps:
                metrics = window.close(batches.size, device)
                _require_finite(math.isfinite(metrics["loss"]), done, run)
                run.log({"step": done, "epoch": done / batches.per_epoch, "learning_rate": rate, **metrics})
                note = f"loss {metrics['loss']:.4g}, {metrics['images_per_second']:,.0f} images/s"
                if done == steps or time.monotonic() - saved > method.settings.checkpoint_minutes * 60:
                    save(done)
                    saved = time.monotonic()
            progress.advance(note=note)


def _require_finite(finite: bool, step: int, run: Run) -> None:
    if not finite:
        raise CloudhpcError(
            f"training diverged by step {step:,}, and {run.checkpoint} is left as it was. "
            "Start again with a lower learning_rate"
        )


class _Window:
    """The steps since metrics were last written."""

    def __init__(self) -> None:
        self.terms: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.started = time.monotonic()

    def add(self, terms: dict[str, torch.Tensor]) -> None:
        for name, value in terms.items():
            self.terms[name].append(value.detach())

    def close(self, batch_size: int, device: torch.device) -> dict[str, float]:
        metrics = {name: torch.stack(values).mean().item() for name, values in self.terms.items()}
        now, on_gpu = time.monotonic(), device.type == "cuda"
        peak = (
            torch.cuda.max_memory_allocated(device)
            if on_gpu
            else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        )
        metrics["images_per_second"] = len(self.terms["loss"]) * batch_size / (now - self.started)
        metrics["peak_memory_gib"] = peak / 2**30
        self.terms.clear()
        self.started = now
        return metrics
