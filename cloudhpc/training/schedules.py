"""Schedules are pure functions of the step."""

import math
from typing import NamedTuple


class Moment(NamedTuple):
    step: int  # from 0
    steps: int
    per_epoch: int

    @property
    def epoch(self) -> int:
        return self.step // self.per_epoch

    @property
    def progress(self) -> float:
        return (self.step + 0.5) / self.steps

    def warmup(self, epochs: float) -> float:
        """As a share of the run, which in a short one is at most a tenth."""
        return min(epochs * self.per_epoch / self.steps, 0.1)


def cosine(progress: float, start: float, end: float, warmup: float = 0.0) -> float:
    """Rises from 0 to `start` over the first `warmup`, then follows half a cosine to `end`."""
    if progress < warmup:
        return start * progress / warmup
    return end + (start - end) * (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2
