"""The patch store: one HDF5 file, laid out so that NetCDF readers open it too."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from cloudhpc.errors import InputError
from cloudhpc.settings import PathArg
from cloudhpc.store.files import header, parse_header, replacing

KIND, VERSION = "patch store", 1
LEDGER = "_granules"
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


class PatchStore:
    def __init__(self, path: PathArg) -> None:
        self.path = Path(path)
        if not self.path.is_file():
            raise InputError(path, "no such file")
        try:
            self.file = h5py.File(path, locking=False)  # a store is never changed in place
        except OSError as error:
            raise InputError(path, f"can't be read as a patch store: {error}") from None
        self.header = parse_header(self.path, self.file.attrs.get("cloudhpc", ""), KIND, VERSION)
        self.source: dict[str, Any] = self.header["source"]
        self.pixels = self.file["pixels"]  # read on demand; indices must ascend

    def __len__(self) -> int:
        return len(self.pixels)

    def __contains__(self, column: str) -> bool:
        return column in self.file

    def column(self, name: str) -> np.ndarray:
        return _read_column(self.file[name])

    def ledger(self) -> dict[str, np.ndarray]:
        return {name: _read_column(item) for name, item in self.file[LEDGER].items()}

    @cached_property
    def platforms(self) -> np.ndarray:
        return self.column("platform").astype(str)

    @cached_property
    def fingerprint(self) -> str:
        """Tells stores apart without reading all their pixels."""
        digest = hashlib.sha256(json.dumps([self.source, self.pixels.shape], sort_keys=True).encode())
        digest.update(self.pixels[:: max(1, len(self) // 256)])
        for name in ("row", "col", "time"):
            digest.update(self.column(name).tobytes())
        return digest.hexdigest()[:16]


def write_store(
    path: Path,
    identity: Mapping[str, Any],
    shape: tuple[int, ...],
    runs: Iterable[tuple[int, np.ndarray]],
    columns: Mapping[str, np.ndarray],
    ledger: Mapping[str, np.ndarray],
) -> None:
    """`runs` gives the pixels as (first patch, consecutive patches), in any order."""
    with replacing(path) as aside, h5py.File(aside, "w", locking=False, track_order=True) as file:
        file.attrs["cloudhpc"] = json.dumps(header(KIND, VERSION, **identity))
        pixels = file.create_dataset("pixels", shape, "<f4")
        pixels.attrs["units"] = identity["source"]["units"]
        for start, values in runs:
            pixels[start : start + len(values)] = values
        for axis, name in enumerate(["patch", "channel", "y", "x"]):
            labels = (
                np.array(identity["source"]["channels"], object)
                if name == "channel"
                else np.arange(shape[axis])
            )
            scale = _write_column(file, name, labels)
            scale.make_scale(name)
            pixels.dims[axis].attach_scale(scale)
        for name, values in columns.items():
            _write_column(file, name, values).dims[0].attach_scale(file["patch"])
        for name, values in ledger.items():
            _write_column(file.require_group(LEDGER), name, values)


def _read_column(item: h5py.Dataset) -> np.ndarray:
    if h5py.check_string_dtype(item.dtype):
        return item.asstr()[:]
    return item[:].view("datetime64[ms]") if item.name == "/time" else item[:]


def _write_column(group: h5py.Group, name: str, values: np.ndarray) -> h5py.Dataset:
    if values.dtype.kind == "M":
        item = group.create_dataset(name, data=values.astype("datetime64[ms]").view(np.int64))
        item.attrs.update(units="milliseconds since 1970-01-01", _FillValue=NO_TIME)
        return item
    item = group.create_dataset(
        name, data=values, dtype=h5py.string_dtype() if values.dtype == object else None
    )
    if name in UNITS:
        item.attrs["units"] = UNITS[name]
    return item
