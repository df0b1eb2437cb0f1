"""Opens a MODIS file by what it holds, whatever its name ends in."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cloudhpc.errors import InputError
from cloudhpc.sensors.modis.dataset import File

HDF4, HDF5 = b"\x0e\x03\x13\x01", b"\x89HDF"


@contextmanager
def open_file(path: str) -> Iterator[File]:
    """Whatever goes wrong with the file, in here or in the block, is an InputError."""
    try:
        with Path(path).open("rb", buffering=0) as raw:
            start = raw.read(len(HDF4))
            if start == HDF4:
                from cloudhpc.sensors.modis.hdf4 import opened  # here, so that nothing else needs pyhdf
            elif start == HDF5:
                from cloudhpc.sensors.modis.hdf5 import opened
            else:
                kind = "a web page, not HDF" if start.lstrip().startswith(b"<") else "not HDF4, HDF5 or NetCDF-4"
                raise InputError(path, f"is {kind if start else 'empty'}")
            with opened(path, raw) as file:
                yield file
    except OSError as error:
        raise InputError(path, str(error.strerror or error)) from None
