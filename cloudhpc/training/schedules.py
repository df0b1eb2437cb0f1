"""Schedules are pure functions of progress, from 0 to 1."""

import math


def cosine(progress: float, start: float, end: float, warmup: float = 0.0) -> float:
    """Rises from 0 to `start` over the first `warmup`, then follows half a cosine to `end`."""
    if progress < warmup:
        return start * progress / warmup
    return end + (start - end) * (1 + math.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2
