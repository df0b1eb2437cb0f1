"""The patch cutter: native passes over squares of a plane, as it is stored."""

import math
from typing import NamedTuple

import numpy as np

from cloudhpc import _native
from cloudhpc.errors import require

LARGEST_PATCH = 4096
LARGEST_FLOAT = float(np.finfo(np.float32).max)


class Packing(NamedTuple):
    """value = scale * (stored - offset), where low <= stored <= high and stored != fill."""

    scale: float = 1.0
    offset: float = 0.0
    low: float = -LARGEST_FLOAT
    high: float = LARGEST_FLOAT
    fill: float = np.nan

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """For a few values. Invalid ones become NaN."""
        valid = (stored >= self.low) & (stored <= self.high) & (stored != self.fill)
        return np.where(valid, self.scale * (stored.astype(np.float64) - self.offset), np.nan)


def check_sizes(size: int, stored_size: int) -> None:
    require(size <= LARGEST_PATCH, f"setting size is {size}; the limit is {LARGEST_PATCH}")
    require(size % stored_size == 0, f"setting stored_size ({stored_size}) must divide size ({size})")


class Squares:
    def __init__(self, corners: np.ndarray, size: int) -> None:
        self.corners = np.ascontiguousarray(corners, np.int64)  # (square, 2): first row and column
        self.size = size

    @classmethod
    def tiling(cls, shape: tuple[int, ...], size: int, stride: int) -> "Squares":
        """From pixel (0, 0), row by row."""
        rows, cols = (np.arange(0, length - size + 1, stride) for length in shape)
        return cls(np.stack(np.meshgrid(rows, cols, indexing="ij"), axis=-1).reshape(-1, 2), size)

    @staticmethod
    def count(shape: tuple[int, ...], size: int, stride: int) -> int:
        """Of a tiling, without making it."""
        return math.prod(len(range(0, length - size + 1, stride)) for length in shape)

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, which: np.ndarray) -> "Squares":
        return Squares(self.corners[which], self.size)

    def shrink(self, plane: np.ndarray, packing: Packing, pixels: np.ndarray, channel: int) -> np.ndarray:
        """Calibrate and area-average into pixels[:, channel]. Returns which squares are wholly valid."""
        valid = np.ones(len(self), bool)
        _native.shrink_squares(plane, self.corners, self.size, packing, pixels, channel, valid)
        return valid

    def moments(self, plane: np.ndarray, packing: Packing) -> np.ndarray:
        """Three rows: the count, mean and standard deviation of each square's valid pixels."""
        out = np.empty((len(self), 3))
        _native.square_moments(plane, self.corners, self.size, packing, out)
        return out.T

    def fraction(self, flags: np.ndarray) -> np.ndarray:
        """The share of each square's pixels that are true."""
        return self.moments(flags.view(np.uint8), Packing(low=1))[0] / self.size**2
