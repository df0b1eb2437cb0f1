"""A MODIS file and its datasets, whichever format holds them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from cloudhpc.errors import InputError
from cloudhpc.sensors.squares import Packing

MOST_BYTES = 2**30  # in one dataset or chunk; the largest real one has 88 million


class File(Protocol):
    def __getitem__(self, name: str, /) -> "Dataset": ...


class Dataset(ABC):
    def __init__(self, path: str, name: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.path, self.name, self.shape, self.dtype = path, name, shape, dtype
        if dtype.kind not in "iuf" or min(shape, default=0) < 1:
            raise self.error(f"has a type or shape that MODIS files don't: {dtype} {shape}")
        self.require_modest(shape)

    @abstractmethod
    def read(self, planes: Sequence[int] | None = None) -> np.ndarray:
        """All of it, or the given places along its first axis, which must ascend."""

    @abstractmethod
    def find_attribute(self, name: str) -> Any:
        """Text, a number or a list of numbers; or None."""

    def attribute(self, name: str, default: Any = None) -> Any:
        value = self.find_attribute(name)
        if value is None and default is None:
            raise self.error(f"has no attribute {name}")
        return default if value is None else value

    def packing(self) -> Packing:
        """MODIS subtracts its offset before scaling, unlike CF."""
        plain = Packing()
        low, high = self.attribute("valid_range", (plain.low, plain.high))
        scale, offset = self.attribute("scale_factor", 1.0), self.attribute("add_offset", 0.0)
        if offset > 0:  # MODIS's own are 0 or -15,000, so a converter has restated it by CF's rule
            offset /= -scale
        return Packing(scale, offset, low, high, self.attribute("_FillValue", np.nan))

    def require_modest(self, shape: tuple[int, ...]) -> None:
        if math.prod(shape) * self.dtype.itemsize > MOST_BYTES:
            raise self.error(f"claims a shape of {shape}; the limit is {MOST_BYTES >> 30} GiB")

    def error(self, cause: str) -> InputError:
        return InputError(self.path, f"{self.name} {cause}")
