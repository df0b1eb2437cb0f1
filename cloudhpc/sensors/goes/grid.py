"""The fixed grid: from pixels to places and back, and where a region's crops lie."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from cloudhpc.sensors.region import Region, contains, lattice

OUTLINE_POINTS, LATTICE_POINTS = 4000, 150  # along a side


@dataclass(frozen=True)
class Grid:
    """Positions are (..., 2) arrays of row and column. Off the disk, everything is NaN."""

    shape: tuple[int, int]
    origin: tuple[float, float]  # the scan angles y and x of pixel (0, 0), in radians
    step: tuple[float, float]
    longitude: float
    height: float  # above the equator, in metres
    axes: tuple[float, float]  # of the ellipsoid

    @property
    def pixel_km(self) -> float:
        """At nadir, by its nominal size."""
        return round(abs(self.step[1]) * self.height / 100) / 10

    @cached_property
    def projection(self) -> Any:
        return _projection(self.longitude, self.height, *self.axes)

    def places(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Latitudes and longitudes."""
        y, x = np.moveaxis((self.origin + positions * self.step) * self.height, -1, 0)
        lon, lat = _finite(self.projection(x, y, inverse=True))
        return lat, lon

    def positions(self, lat: Any, lon: Any) -> np.ndarray:
        x, y = _finite(self.projection(*np.broadcast_arrays(lon, lat)))
        return (np.stack([y, x], axis=-1) / self.height - self.origin) / self.step

    def sensor_zenith(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        """Over a sphere, which is within 0.1 degree."""
        cosine = np.cos(np.radians(lat)) * np.cos(np.radians(lon - self.longitude))
        radius = self.axes[0] / (self.axes[0] + self.height)
        return np.degrees(np.arctan2(np.sqrt(1 - cosine**2), cosine - radius))


@lru_cache
def _projection(longitude: float, height: float, major: float, minor: float) -> Any:
    from pyproj import Proj

    return Proj(proj="geos", sweep="x", lon_0=longitude, h=height, a=major, b=minor)


def _finite(values: Any) -> np.ndarray:
    return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True)
class Layout:
    """Where crops of one size can lie: within the smallest box of pixels around a region."""

    grid: Grid
    region: Region
    size: int
    first: np.ndarray  # the range of corners
    last: np.ndarray
    outline: np.ndarray

    def tile_counts(self, stride: int) -> np.ndarray:
        return -((self.first - self.last) // stride) + 1

    def tiles(self, stride: int) -> np.ndarray:
        """Evenly spaced from edge to edge, so they may overlap a little. All touch the region."""
        counts = self.tile_counts(stride)
        rows, cols = (np.linspace(*ends).round() for ends in zip(self.first, self.last, counts, strict=True))
        corners = np.stack(np.meshgrid(rows, cols, indexing="ij"), axis=-1).reshape(-1, 2).astype(int)
        in_rows, in_cols = (
            ((starts[:, None] <= along) & (along < starts[:, None] + self.size)).astype(np.float32)
            for starts, along in zip((rows, cols), self.outline.T, strict=True)
        )
        return corners[self._centred_inside(corners) | (in_rows @ in_cols.T > 0).ravel()]

    def at_random(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Uniform among those centred in the region. A region that fills little of its box may give fewer."""
        corners = random.integers(self.first, self.last + 1, (50 * count, 2))
        return corners[self._centred_inside(corners)][:count]

    def _centred_inside(self, corners: np.ndarray) -> np.ndarray:
        return contains(self.region, *self.grid.places(corners + (self.size - 1) / 2))


@lru_cache(maxsize=16)
def layout(grid: Grid, region: Region, size: int) -> Layout | None:
    """None if the file doesn't reach the region, or is smaller than a crop."""

    def points(down: int, across: int) -> np.ndarray:
        found = grid.positions(*lattice(region, down, across)).reshape(-1, 2).round()
        return found[((found >= 0) & (found < grid.shape)).all(axis=1)]

    outline = np.unique(np.concatenate([points(2, OUTLINE_POINTS), points(OUTLINE_POINTS, 2)]), axis=0)
    # The file's edge and the Earth's limb can cut the region too.
    frame = np.ones(grid.shape, bool)
    frame[1:-1, 1:-1] = False
    edge = np.argwhere(frame)
    seen = np.concatenate([outline, edge[contains(region, *grid.places(edge))], points(*[LATTICE_POINTS] * 2)])
    if not len(seen) or min(grid.shape) < size:
        return None
    first, last = seen.min(axis=0).astype(int), seen.max(axis=0).astype(int) + 1 - size
    narrow = last < first
    first[narrow] = last[narrow] = np.clip((first + last) // 2, 0, np.subtract(grid.shape, size))[narrow]
    return Layout(grid, region, size, first, last, outline)
