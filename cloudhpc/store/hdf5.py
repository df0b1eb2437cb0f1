"""One array with columns along its first axis, in HDF5 that NetCDF readers open too."""

import io
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cloudhpc.errors import InputError
from cloudhpc.store.files import parse_header, replacing, require_file, writing

UNITS = {
    "lat": "degrees_north",
    "lon": "degrees_east",
    **dict.fromkeys(["sensor_zenith", "solar_zenith"], "degree"),
    **{
        f"{name}_{moment}": unit
        for name, unit in {"ctp": "hPa", "cer": "um", "cwp": "g m-2", "ctt": "K"}.items()
        for moment in ("mean", "std")
    },
}
NO_TIME = np.iinfo(np.int64).min  # NaT's own value
ARRAY_OFFSET = 2**16  # in the file, of an array at least that large


def open_table(path: Path, kind: str, version: int) -> tuple[h5py.File, dict[str, Any]]:
    """The file and its header."""
    require_file(path, kind)
    try:
        file = h5py.File(path, locking=False)  # it is never changed in place
    except OSError as error:
        raise InputError(path, f"can't be read as a {kind}: {error}") from None
    return file, parse_header(path, file.attrs.get("cloudhpc", ""), kind, version)


class _Output(io.FileIO):
    """Keeps a write's error from HDF5, which would drop some such errors and crash after others."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(data)

    def readinto(self, buffer: Any) -> int:
        """HDF5 expects zeros past the end."""
        view = memoryview(buffer).cast("B")
        count = super().readinto(view)
        view[count:] = bytes(len(view) - count)
        return len(view)

    def __exit__(self, *_: object) -> None:
        self.close()
        if self.error:
            raise self.error


@contextmanager
def writing_table(
    path: Path, header: Mapping[str, Any], name: str, axes: Mapping[str, np.ndarray]
) -> Iterator[h5py.Dataset]:
    """Yields the float32 array to fill. `axes` gives each axis's name and labels."""
    layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    aligned = {"alignment_threshold": ARRAY_OFFSET, "alignment_interval": ARRAY_OFFSET}
    with (
        replacing(path) as aside,
        _Output(aside, "w+") as output,
        h5py.File(output, "w", track_order=True, **aligned) as file,
    ):
        array = file.create_dataset(name, tuple(map(len, axes.values())), "<f4", dcpl=layout, fill_time="never")
        assert array.nbytes < ARRAY_OFFSET or array.id.get_offset() == ARRAY_OFFSET
        file.attrs["cloudhpc"] = json.dumps(header)
        for dimension, (axis, labels) in zip(array.dims, axes.items(), strict=True):
            scale = write_column(file, axis, labels)
            scale.make_scale(axis)
            dimension.attach_scale(scale)
        yield array


def wrap(values: Path, end: int, table: Path) -> None:
    """Makes a table of a file that holds an array from ARRAY_OFFSET to `end`, given one with a hole there."""
    with writing(values), table.open("rb") as source, values.open("r+b") as target:
        target.write(source.read(ARRAY_OFFSET))
        source.seek(end)
        target.seek(end)
        shutil.copyfileobj(source, target)
        target.truncate()


@contextmanager
def amending(path: Path) -> Iterator[h5py.File]:
    with _Output(path, "r+") as output, h5py.File(output, "r+") as file:
        yield file


def add_columns(array: h5py.Dataset, columns: Mapping[str, np.ndarray]) -> None:
    for name, values in columns.items():
        write_column(array.file, name, values).dims[0].attach_scale(array.dims[0][0])


def read_column(item: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(item.dtype):
        return item.asstr()[:]
    return item[:].view("datetime64[ms]") if item.name == "/time" else item[:]


def write_column(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype.kind == "M":
        item = group.create_dataset(name, data=values.astype("datetime64[ms]").view(np.int64))
        item.attrs.update(units="milliseconds since 1970-01-01", _FillValue=NO_TIME)
        return item
    item = group.create_dataset(name, data=values, dtype=h5py.string_dtype() if values.dtype == object else None)
    if name in UNITS:
        item.attrs["units"] = UNITS[name]
    return item
