"""Collection 7's NetCDF-4, and conversions to HDF5. They keep the datasets' names, in groups that vary."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import h5py
import numpy as np

from cloudhpc.errors import InputError
from cloudhpc.sensors.chunks import read_boxes
from cloudhpc.sensors.modis.dataset import Dataset, File


@contextmanager
def opened(path: str, raw: BinaryIO) -> Iterator[File]:
    try:
        file = h5py.File(path, locking=False)
    except OSError as error:
        raise InputError(path, f"is truncated or damaged (HDF5: {error})") from None
    with file:
        yield _File(path, file)


class _File:
    def __init__(self, path: str, file: h5py.File) -> None:
        self.path, self.file = path, file

    def __getitem__(self, name: str) -> Dataset:
        place = self.file.visit(lambda place: place if place.rpartition("/")[2] == name else None)
        if place is None or not isinstance(self.file[place], h5py.Dataset):
            raise InputError(self.path, f"has no dataset {name}")
        return _Dataset(self.path, name, self.file[place])


class _Dataset(Dataset):
    def __init__(self, path: str, name: str, stored: h5py.Dataset) -> None:
        super().__init__(path, name, stored.shape or (), stored.dtype.newbyteorder("="))
        self.stored = stored

    def find_attribute(self, name: str) -> Any:
        if name not in self.stored.attrs:
            return None
        value = np.squeeze(self.stored.attrs[name]).tolist()
        return value.decode() if isinstance(value, bytes) else value

    def read(self, planes: Sequence[int] | None = None) -> np.ndarray:
        origin = (0,) * len(self.shape)
        try:
            if planes is None:
                return read_boxes(self.stored, [origin], self.shape)[0]
            return read_boxes(self.stored, [(plane, *origin[1:]) for plane in planes], (1, *self.shape[1:]))[:, 0]
        except OSError as error:
            raise self.error(f"is damaged: {error}") from None
