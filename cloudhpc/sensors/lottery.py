"""A uniform sample of an archive's patches, without holding or decoding the archive.

Each patch gets a draw in [0, 1) from the seed and its granule's key, and the sample is the patches with
the lowest draws. So it doesn't depend on ranks, order or interruptions, and only granules that hold a
draw under the current limit are decoded.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

PILOT_GRANULES = 1000  # screened to estimate the archive's size
HEADROOM = 1.25  # a second pass costs more than a few spare patches


@dataclass
class Lottery:
    """One granule's random numbers."""

    seed: int
    key: str
    limit: float

    def __post_init__(self) -> None:
        self.draws = np.empty(0)

    def choose(self, count: int) -> np.ndarray:
        """Which to read, of the `count` patches that pass the sensor's first screen."""
        self.draws = self._random(0).random(count)
        return np.flatnonzero(self.draws < self.limit)

    def placing(self) -> np.random.Generator:
        """For sensors that crop at random."""
        return self._random(1)

    def _random(self, stream: int) -> np.random.Generator:
        name = int.from_bytes(hashlib.sha256(self.key.encode()).digest())
        return np.random.default_rng([self.seed, stream, name])


def limit_for(sample: int, population: float) -> float:
    """A limit that very likely has `sample` draws under it."""
    return min(1.0, (HEADROOM * sample + 4 * sample**0.5) / max(population, 1))


def exact_limit(sample: int, sorted_draws: np.ndarray) -> float:
    return float(np.nextafter(sorted_draws[sample - 1], 1))
