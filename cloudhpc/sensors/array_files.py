"""Opens the arrays that users bring, as stacks of scenes that are read a few at a time."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cloudhpc.errors import InputError

LAYOUTS = ("yx", "nyx", "cyx", "yxc", "ncyx", "nyxc")  # n: scene, c: channel
MOST_CHANNELS_GUESSED = 16
MOST_SCENE_VALUES, MOST_SCENES, MOST_VALUES = 2**31, 10**8, 2**40  # in one file
GRANULE_VALUES = 2**23  # a long stack is split into granules of about 32 MB
METADATA = {"time": ("time",), "lat": ("lat", "latitude"), "lon": ("lon", "longitude")}


@dataclass
class Stack:
    values: Any
    layout: str
    lazy: bool
    metadata: dict[str, np.ndarray] = field(default_factory=dict)  # one value a scene

    @property
    def shape(self) -> tuple[int, ...]:
        """(scene, channel, y, x)"""
        return tuple(self.values.shape[self.layout.index(axis)] if axis in self.layout else 1 for axis in "ncyx")

    def runs(self) -> range:
        """The first scene of each granule."""
        scenes, *scene = self.shape
        return range(0, scenes, max(1, GRANULE_VALUES // math.prod(scene)) if self.lazy else scenes)

    def read(self, start: int, stop: int) -> np.ndarray:
        """(channel, scene, y, x) in float32."""
        values = np.asarray(self.values[start:stop] if "n" in self.layout else self.values)
        absent = [axis for axis in "nc" if axis not in self.layout]
        values = np.einsum(f"{''.join(absent)}{self.layout}->cnyx", values[(None,) * len(absent)])
        return np.array(values, np.float32, order="C")


@contextmanager
def open_stack(path: str, variable: str | None, layout: str | None) -> Iterator[Stack]:
    """Whatever goes wrong with the file, in here or in the block, is an InputError."""
    try:
        with (reader := READERS[Path(path).suffix.lower()])(path, variable) as (values, own_layout, neighbours):
            stack = Stack(values, own_layout or layout or _guess_layout(values.shape), reader in SLICEABLE)
            if len(stack.layout) != len(values.shape):
                raise ValueError(f"has shape {values.shape}, which doesn't fit the layout {stack.layout}")
            if values.dtype.kind not in "buif" or 0 in values.shape:
                raise ValueError(f"holds no real numbers: it is {values.dtype} {values.shape}")
            if math.prod(stack.shape[1:]) > MOST_SCENE_VALUES:
                raise ValueError(f"has scenes of {stack.shape[1:]}; the limit is {MOST_SCENE_VALUES:,} values")
            if stack.shape[0] > MOST_SCENES or math.prod(stack.shape) > MOST_VALUES:
                raise ValueError(f"has shape {stack.shape}; the limits are {MOST_SCENES:,} scenes and 2^40 values")
            if "n" in stack.layout:
                stack.metadata = _metadata(neighbours, stack.shape[0])
            yield stack
    except (OSError, ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(path, getattr(error, "strerror", None) or str(error).partition("\n")[0]) from None


def _guess_layout(shape: tuple[int, ...]) -> str:
    match shape:
        case (_, _):
            return "yx"
        case (_, y, x):
            return "yxc" if x <= MOST_CHANNELS_GUESSED and x != y else "nyx"
        case (_, a, b, c):
            if (a == b) != (b == c):  # the two equal sides are the image's
                return "nyxc" if a == b else "ncyx"
            if min(a, c) <= MOST_CHANNELS_GUESSED < max(a, c):
                return "nyxc" if c < a else "ncyx"
    raise ValueError(f"has shape {shape}; say which axis is which with --layout, one of {', '.join(LAYOUTS)}")


def _pick(dimensions: Mapping[str, int], variable: str | None) -> str:
    """The named array, or else the only one with the most dimensions."""
    most = max([2, *dimensions.values()])
    names = [name for name, count in dimensions.items() if name == variable or (not variable and count == most)]
    if len(names) != 1:
        problem = f"has no variable {variable!r}" if variable else "doesn't have just one array of images"
        raise ValueError(f"{problem}; choose with --variable from: {', '.join(dimensions) or 'none'}")
    return names[0]


def _metadata(neighbours: Mapping[str, Any], scenes: int) -> dict[str, np.ndarray]:
    found = {}
    for column, names in METADATA.items():
        for name in (name for name in names if name in neighbours):
            values = np.asarray(neighbours[name])
            if values.shape == (scenes,) and values.dtype.kind in ("M" if column == "time" else "fiu"):
                values = values.astype("datetime64[ms]" if column == "time" else float)
                found[column] = (values + 180) % 360 - 180 if column == "lon" else values
    return found


Opened = tuple[Any, str | None, Mapping[str, Any]]  # values, their layout if known, the arrays beside them


@contextmanager
def _npy(path: str, _: str | None) -> Iterator[Opened]:
    yield np.lib.format.open_memmap(path, mode="r"), None, {}


@contextmanager
def _npz(path: str, variable: str | None) -> Iterator[Opened]:
    with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        arrays = {name: archive[name] for name in archive if not variable or name == variable}
        name = _pick({name: arrays[name].ndim if name in arrays else 0 for name in archive}, variable)
        yield arrays[name], None, archive


@contextmanager
def _netcdf(path: str, variable: str | None) -> Iterator[Opened]:
    """Plain HDF5 too. Packing, fill values and times are decoded by the CF rules."""
    import xarray

    group, _, name = (variable or "").rpartition("/")
    options: dict[str, Any] = {"decode_timedelta": False, "create_default_indexes": False}
    with xarray.open_dataset(path, engine="netcdf4", group=group or None, **options) as dataset:
        values = dataset[_pick({str(key): array.ndim for key, array in dataset.data_vars.items()}, name)]
        along_scenes = {str(key): array for key, array in dataset.variables.items() if array.ndim == 1}
        # A grid's latitudes can be as many as its scenes by chance. Plain HDF5 has no such grid.
        grid = [dim for dim in values.dims[1:] if not str(dim).startswith("phony_dim")]
        yield (values.variable, None, {key: array for key, array in along_scenes.items() if array.dims[0] not in grid})


@contextmanager
def _image(path: str, _: str | None) -> Iterator[Opened]:
    from PIL import Image, ImageSequence

    def frame_values(frame: Image.Image) -> np.ndarray:
        if frame.mode.startswith("RGB") and any(";16" in str(tile[3]) for tile in getattr(frame, "tile", ())):
            raise ValueError("has 16-bit colour, which would be cut to 8 bits; save it as .npy")
        if frame.mode in ("P", "PA", "CMYK", "YCbCr"):
            frame = frame.convert("RGBA")
        values = np.atleast_3d(np.asarray(frame))
        if frame.mode in ("RGBA", "LA"):  # transparent pixels are missing
            return np.where(values[..., -1:] > 0, values[..., :-1], np.float32(np.nan))
        return values

    try:
        with Image.open(path) as image:
            frames = ImageSequence.Iterator(image) if image.format == "TIFF" else [image]
            yield np.stack([frame_values(frame) for frame in frames]), "nyxc", {}
    except Image.DecompressionBombError as error:
        raise ValueError(error) from None


READERS = {
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys([".h5", ".hdf5", ".nc", ".nc4"], _netcdf),
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".tif", ".tiff"], _image),
}
SLICEABLE = (_npy, _netcdf)  # the others are read whole
