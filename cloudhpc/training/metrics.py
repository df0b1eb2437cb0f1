"""Means over the last few steps, for the log, the run's metrics file and TensorBoard."""

import resource
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec

import torch

from cloudhpc.store.run import Run
from cloudhpc.training.method import Terms


class Window:
    """The steps since metrics were last read."""

    def __init__(self, batch_size: int, device: torch.device) -> None:
        self.batch_size, self.device = batch_size, device
        self.terms: dict[str, list[torch.Tensor]] = defaultdict(list)
        self.started, self.waited = time.monotonic(), 0.0

    def timed[Item](self, data: Iterator[Item]) -> Iterator[Item]:
        start = time.monotonic()
        for item in data:
            self.waited += time.monotonic() - start
            yield item
            start = time.monotonic()

    def add(self, terms: Terms) -> None:
        for name, value in terms.items():
            if not value.ndim:
                self.terms[name].append(value)

    def close(self) -> dict[str, float]:
        """This waits for the device."""
        metrics = {name: torch.stack(values).mean().item() for name, values in self.terms.items()}
        seconds, peak = (time.monotonic() - self.started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)
        if self.device.type == "cuda":
            peak = torch.cuda.max_memory_allocated(self.device)
        metrics["images_per_second"] = len(self.terms["loss"]) * self.batch_size / seconds
        metrics["data_wait"] = self.waited / seconds
        metrics["peak_memory_gib"] = peak / 2**30
        self.terms.clear()
        self.started, self.waited = time.monotonic(), 0.0
        return metrics


def in_words(metrics: Mapping[str, float]) -> str:
    words = "loss {loss:.4g}, {images_per_second:,.0f} images/s, data wait {data_wait:.0%}, {peak_memory_gib:.1f} GiB"
    return words.format_map(metrics)


@contextmanager
def recording(run: Run, start: int, tensorboard: bool) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """What was recorded past step `start` is dropped, as those steps will be taken again."""
    run.forget_metrics_after(start)
    with ExitStack() as stack:
        board = None
        if tensorboard and find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            board = stack.enter_context(SummaryWriter(str(run.folder / "tensorboard"), purge_step=start + 1))

        def record(step: int, metrics: Mapping[str, float]) -> None:
            run.log({"step": step, **metrics})
            for name in metrics if board else ():
                board.add_scalar(name, metrics[name], step)  # type: ignore[union-attr]

        yield record
