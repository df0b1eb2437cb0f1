"""A regular grid of latitude and longitude. Across the date line, its longitudes go on past 180."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cloudhpc.errors import require
from cloudhpc.sensors.region import Region, width

MOST_VALUES = 25_000_000  # cells x classes: a global half-degree grid of 96 classes
NARROWEST_GAP = 90  # degrees of empty longitude that keep a grid from going round the globe
SLACK = 1e-6  # of a cell


@dataclass(frozen=True)
class Cells:
    south: float
    west: float
    step: float
    shape: tuple[int, int]

    @classmethod
    def over(cls, region: Region, step: float, classes: int) -> Self:
        """From the region's south-west corner."""
        require_step(step)
        rows, cols = (max(1, math.ceil(extent / step - SLACK)) for extent in (region[1] - region[0], width(region)))
        require(
            rows * cols * classes <= MOST_VALUES,
            f"{rows:,} x {cols:,} cells of {classes} classes is past the limit of {MOST_VALUES:,} values; "
            "choose a coarser --resolution or a smaller --region",
        )
        return cls(region[0], (region[2] + 180) % 360 - 180, step, (rows, cols))

    @classmethod
    def around(cls, south: float, north: float, degrees: np.ndarray, step: float, classes: int) -> Self:
        """The part of the global grid that holds these latitudes, and the `degrees` (from -180) that are true."""
        require_step(step)
        taken = np.flatnonzero(degrees)
        gaps = np.diff(taken, append=taken[0] + 360) - 1
        west, east = -180.0, 180.0
        if gaps.max() >= NARROWEST_GAP:
            west = math.floor(taken[(gaps.argmax() + 1) % len(taken)] / step) * step - 180
            east = min(west + (taken[gaps.argmax()] - 180 - west) % 360 + 1, west + 360)
        first, last = (min(math.floor((lat + 90) / step), math.ceil(180 / step) - 1) for lat in (south, north))
        return cls.over((first * step - 90, (last + 1) * step - 90, west, east), step, classes)

    @classmethod
    def holding(cls, lat: np.ndarray, lon: np.ndarray, step: float) -> Self:
        return cls.around(float(lat.min()), float(lat.max()), degrees_taken(lon), step, 1)

    def extent(self, margin: float) -> Region:
        """With its east past 180 if need be."""
        north, east = self.south + self.step * self.shape[0], self.west + self.step * self.shape[1]
        across = min(margin, (360 - east + self.west) / 2)
        return max(-90, self.south - margin), min(90, north + margin), self.west - across, east + across

    def __len__(self) -> int:
        return math.prod(self.shape)

    def positions(self, lat: np.ndarray, lon: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In cells from the south-west corner, for points that lie within the grid."""
        north, east = (np.subtract(*pair, dtype=float) for pair in ((lat, self.south), (lon, self.west)))
        # A point on the western edge may lie a float32 rounding outside it.
        east -= 360 * np.floor((east + 1e-4) / 360) if len(east) and (east.min() < 0 or east.max() >= 360) else 0
        return tuple(  # type: ignore[return-value]
            np.clip(np.divide(one, self.step, out=one), 0, count - SLACK, out=one)
            for one, count in zip((north, east), self.shape, strict=True)
        )

    def index(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
        rows, cols = self.positions(lat, lon)
        return rows.astype(np.int32) * self.shape[1] + cols.astype(np.int32)

    def coordinates(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for name, first, count, last, attributes in [
            ("lat", self.south, self.shape[0], 90, {"standard_name": "latitude", "units": "degrees_north"}),
            ("lon", self.west, self.shape[1], self.west + 360, {"standard_name": "longitude", "units": "degrees_east"}),
        ]:
            edges = np.minimum(first + self.step * np.arange(count + 1.0), last)
            found[name] = (name, (edges[1:] + edges[:-1]) / 2, attributes | {"bounds": f"{name}_bounds"})
            found[f"{name}_bounds"] = ((name, "ends"), np.stack([edges[:-1], edges[1:]], axis=1))
        return found


def degrees_taken(lon: np.ndarray) -> np.ndarray:
    """Which of the 360 degrees from -180 have a point. Longitudes may run up to 360."""
    return np.bincount(np.floor(lon).astype(np.int16) + 180, minlength=720).reshape(2, 360).any(axis=0)


def require_step(step: float) -> None:
    require(1e-3 <= step <= 180, f"resolution must be from 0.001 to 180 degrees, not {step}")
