"""One level-2 file. Of its images, only the chunks that crops touch are read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from cloudhpc.errors import InputError
from cloudhpc.sensors.chunks import read_boxes
from cloudhpc.sensors.goes.grid import Grid

# NOAA's files count seconds from noon on 1 January 2000, but xarray may have chosen other units.
TIME_UNITS = re.compile(r"(\w+) since (\d{4}-\d\d-\d\d(?:[ T][\d:.]+)?)(?:Z| UTC|\+00:00)?")
MILLISECONDS = {"days": 864e5, "hours": 36e5, "minutes": 6e4, "seconds": 1e3}
MILLISECONDS |= {"milliseconds": 1, "microseconds": 1e-3, "nanoseconds": 1e-6}
LARGEST_SIDE = 21_696  # the full disk at 0.5 km


@contextmanager
def open_product(path: str) -> Iterator["Product"]:
    """Whatever goes wrong with the file, in here or in the block, is an InputError."""
    try:
        with h5py.File(path, locking=False) as file:
            yield Product(path, file)
    except FileNotFoundError:
        raise InputError(path, "no such file") from None
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(path, f"is truncated, damaged or not an ABI level-2 file in NetCDF-4 ({error})") from None


class Variable:
    def __init__(self, dataset: h5py.Dataset) -> None:
        self.dataset = dataset
        self.attributes: dict[str, Any] = {}
        # Older files keep unsigned counts in a signed type, their fill and limits too.
        self.unsigned = dataset.dtype.kind == "i" and self.text("_Unsigned").lower() == "true"

    def text(self, name: str) -> str:
        value = self.dataset.attrs.get(name, "")
        return value.decode() if isinstance(value, bytes) else str(value)

    def numbers(self, name: str, *default: float) -> np.ndarray:
        if name not in self.attributes:
            values = np.ravel(self.dataset.attrs.get(name, default) if default else self.dataset.attrs[name])
            self.attributes[name] = self._as_meant(values)
        return self.attributes[name]

    def crops(self, corners: np.ndarray, size: int) -> np.ndarray:
        """As stored."""
        return self._as_meant(read_boxes(self.dataset, corners.tolist(), (size, size)))

    def values(self) -> np.ndarray:
        return self.decode(self._as_meant(np.atleast_1d(self.dataset[()])), np.float64)

    def decode(self, stored: np.ndarray, dtype: type = np.float32) -> np.ndarray:
        """By the CF rule, with NaN for fill and for values out of range."""
        low, high = self.numbers("valid_range", -np.inf, np.inf)
        values: np.ndarray = stored.astype(dtype)
        if stored.dtype.kind == "f" and np.asarray(low).dtype.kind != "f":  # unpacked, with its counts' range left on
            low, high = -np.inf, np.inf
        values *= dtype(self.numbers("scale_factor", 1)[0])
        values += dtype(self.numbers("add_offset", 0)[0])
        np.putmask(values, (stored < low) | (stored > high) | (stored == self.numbers("_FillValue", np.nan)[0]), np.nan)
        return values

    def _as_meant(self, values: np.ndarray) -> np.ndarray:
        if self.unsigned and values.dtype.kind == "i":
            return values.astype(f"u{self.dataset.dtype.itemsize}")
        return values


class Product:
    def __init__(self, path: str, file: h5py.File) -> None:
        self.path, self.file = path, file

    def __getitem__(self, name: str) -> Variable:
        if name not in self.file:
            raise InputError(self.path, f"has no variable {name}")
        return Variable(self.file[name])

    def image(self, name: str, grid: Grid) -> Variable:
        if getattr(dataset := self.file.get(name), "shape", None) != grid.shape:
            images = [key for key, item in self.file.items() if getattr(item, "shape", None) == grid.shape]
            raise InputError(self.path, f"has no image {name}; choose with --variable from: {', '.join(images)}")
        return Variable(dataset)

    def time(self) -> np.datetime64:
        """The middle of the scan."""
        time = self["t"]
        count, units = time.values() if time.dataset.size == 1 else np.nan, TIME_UNITS.fullmatch(time.text("units"))
        if not (units and units[1] in MILLISECONDS and np.isfinite(count)):
            raise InputError(self.path, "has no single time t, in units like seconds since 2000-01-01 12:00:00")
        return np.datetime64(units[2], "ms") + np.timedelta64(round(np.sum(count) * MILLISECONDS[units[1]]), "ms")

    def grid(self) -> Grid:
        """From the projection, which differs from where the satellite really is."""
        (rows, top, down), (cols, left, right) = self._axis("y"), self._axis("x")
        names = ("longitude_of_projection_origin", "perspective_point_height", "semi_major_axis", "semi_minor_axis")
        projection = self["goes_imager_projection"]
        longitude, height, major, minor = (float(projection.numbers(name)[0]) for name in names)
        if projection.text("sweep_angle_axis") != "x" or not (0 < minor <= major < height and abs(longitude) <= 360):
            raise InputError(self.path, "has a goes_imager_projection that is not the ABI's")
        if not down < 0 < right:
            raise InputError(self.path, "has been mirrored; its rows must run south, and its columns east")
        return Grid((rows, cols), (top, left), (down, right), longitude, height, (major, minor))

    def _axis(self, name: str) -> tuple[int, float, float]:
        """Its length, first angle and step."""
        axis = self[name]
        if axis.dataset.ndim != 1 or not 1 < axis.dataset.size <= LARGEST_SIDE:
            raise InputError(self.path, f"has {name} of {axis.dataset.shape}; the limit is {LARGEST_SIDE:,} pixels")
        angles = axis.values()
        step = (angles[-1] - angles[0]) / (len(angles) - 1)
        if not np.abs(np.diff(angles) - step).max() < abs(step) / 50:
            raise InputError(self.path, f"has scan angles {name} that are not evenly spaced")
        return len(angles), float(angles[0]), float(step)
