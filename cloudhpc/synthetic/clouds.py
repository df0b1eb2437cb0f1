"""Cloud regimes, and a sky with regions of each."""

from typing import NamedTuple

import numpy as np

from cloudhpc.synthetic.textures import pattern

CELL = 128  # regions follow the patch grid, so that each patch has one true regime
REGIONS_PER_REGIME = 3


class Regime(NamedTuple):
    name: str
    wavelength: float  # pixels
    elongation: float
    threshold: float  # cloud lies where the pattern is above this
    thickness: float  # optical, per unit of the pattern
    top_pressure: float  # hPa
    radius: float  # um


# The two kinds of cells differ in texture alone.
REGIMES = [
    Regime("deep convection", 70, 1, -5.0, 8, 200, 30),
    Regime("cirrus streaks", 30, 4, -1.2, 1.2, 300, 25),
    Regime("small cells", 14, 1, -0.7, 12, 850, 12),
    Regime("large cells", 44, 1, -0.7, 12, 850, 12),
    Regime("scattered cumulus", 12, 1, 0.2, 5, 930, 16),
    Regime("clear", 12, 1, 1.5, 3, 940, 16),
]


class Sky(NamedTuple):
    thickness: np.ndarray  # 0 where clear
    top_pressure: np.ndarray
    radius: np.ndarray


def regime_map(seed: int, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each grid cell's region, and its place in REGIMES."""
    cells = np.indices(-(-np.array(shape) // CELL)).transpose(1, 2, 0)
    centres = np.random.default_rng([seed, 0]).permutation(cells.reshape(-1, 2))[: REGIONS_PER_REGIME * len(REGIMES)]
    regions = np.square(cells[:, :, None] - centres).sum(axis=-1).argmin(axis=-1)
    return regions, regions % len(REGIMES)


def sky(seed: int, shape: tuple[int, int]) -> Sky:
    """Each region has its own orientation, and strays a little from its regime's settings."""
    random, (regions, _) = np.random.default_rng([seed, 1]), regime_map(seed, shape)
    fields = np.zeros((3, *np.multiply(regions.shape, CELL)), np.float32)
    for region in np.unique(regions):
        regime, (rows, cols) = REGIMES[region % len(REGIMES)], np.nonzero(regions == region)
        box = regions[rows.min() : rows.max() + 1, cols.min() : cols.max() + 1] == region
        inside = box.repeat(CELL, axis=0).repeat(CELL, axis=1)
        cells, thick, high, large = random.uniform(0.92, 1.08, 4)
        field = pattern(random, inside.shape, regime.wavelength * cells, regime.elongation)
        values = (
            np.clip((field - regime.threshold) * regime.thickness * thick, 0, 150),
            regime.top_pressure + 200 * (high - 1) - 12 * field,
            regime.radius * large + field,
        )
        for target, value in zip(fields[:, rows.min() * CELL :, cols.min() * CELL :], values, strict=True):
            np.copyto(target[: len(inside), : inside.shape[1]], value, where=inside)
    return Sky(*fields[:, : shape[0], : shape[1]])
