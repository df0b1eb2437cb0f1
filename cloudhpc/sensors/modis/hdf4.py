"""HDF4 datasets: pyhdf for the structure, and our own reading of deflate streams.

ISA-L inflates faster than the HDF4 library. And the library stops as soon as it has the bytes it was
asked for, before the stream's checksum, so it hands back damaged data without a word.
"""

import ctypes
import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from pyhdf import _hdfext
from pyhdf.error import HDF4Error
from pyhdf.SD import SD, SDC

from cloudhpc.errors import InputError
from cloudhpc.sensors.modis.inflate import DamagedStreamError, Extents, Stream
from cloudhpc.sensors.squares import Packing

SIGNATURE = b"\x0e\x03\x13\x01"
MOST_VALUES = 2**31  # in one dataset; a real one has 44 million
DTYPES = {
    SDC.INT8: "i1",
    SDC.UINT8: "u1",
    SDC.INT16: "i2",
    SDC.UINT16: "u2",
    SDC.INT32: "i4",
    SDC.FLOAT32: "f4",
    SDC.FLOAT64: "f8",
}

# pyhdf doesn't wrap the calls that locate data, but its extension links the library that has them.
# PyDLL keeps the GIL, as the library isn't thread-safe.
_library = ctypes.PyDLL(_hdfext.__file__)


@contextmanager
def open_hdf4(path: str) -> Iterator["File"]:
    """Whatever goes wrong with the file, in here or in the block, is an InputError."""
    try:
        with Path(path).open("rb", buffering=0) as raw:
            start = raw.read(len(SIGNATURE))
            if start != SIGNATURE:
                kind = "a web page, not HDF4" if start.lstrip().startswith(b"<") else "not an HDF4 file"
                raise InputError(path, f"is {kind if start else 'empty'}")
            sd = SD(path)
            try:
                yield File(path, sd, raw)
            finally:
                sd.end()
    except OSError as error:
        raise InputError(path, str(error.strerror)) from None
    except HDF4Error as error:
        raise InputError(path, f"is truncated or damaged (HDF4: {error})") from None


class File:
    def __init__(self, path: str, sd: SD, raw: BinaryIO) -> None:
        self.path, self.sd, self.raw = path, sd, raw

    def __getitem__(self, name: str) -> "Dataset":
        try:
            return Dataset(self, name, self.sd.select(name))
        except HDF4Error:
            raise InputError(self.path, f"has no dataset {name}") from None


class Dataset:
    def __init__(self, file: File, name: str, sds: Any) -> None:
        self.file, self.name, self.sds = file, name, sds
        _, _, lengths, kind, _ = sds.info()
        self.shape = tuple(np.atleast_1d(lengths).tolist())
        if kind not in DTYPES or min(self.shape) < 1 or math.prod(self.shape) > MOST_VALUES:
            raise self.error(f"has a type or size that MODIS files don't: type {kind}, shape {self.shape}")
        self.dtype = np.dtype(DTYPES[kind])

    def error(self, cause: str) -> InputError:
        return InputError(self.file.path, f"{self.name} {cause}")

    def attribute(self, name: str, default: Any = None) -> Any:
        attribute = self.sds.attr(name)
        try:
            attribute.index()
        except HDF4Error:
            if default is None:
                raise self.error(f"has no attribute {name}") from None
            return default
        return attribute.get()

    def packing(self) -> Packing:
        """MODIS subtracts its offset before scaling, unlike CF."""
        plain = Packing()
        low, high = self.attribute("valid_range", (plain.low, plain.high))
        scale, offset = self.attribute("scale_factor", 1.0), self.attribute("add_offset", 0.0)
        return Packing(scale, offset, low, high, self.attribute("_FillValue", np.nan))

    def read(self, planes: Sequence[int] | None = None) -> np.ndarray:
        """All of it, or the given places along its first axis, which must ascend."""
        shape = self.shape if planes is None else (len(planes), *self.shape[1:])
        if self.sds.checkempty():  # declared and never written, as at night
            return np.full(shape, self._fill(), self.dtype)
        if not self._is_deflated():
            try:
                return self.sds.get() if planes is None else np.stack([self.sds[plane] for plane in planes])
            except ValueError:  # pyhdf's word for a failed read
                raise self.error("is truncated or damaged") from None
        out = np.empty(shape, self.dtype)
        try:
            if chunk := self._chunk_shape():
                self._inflate_chunks(chunk, range(self.shape[0]) if planes is None else planes, out)
            else:
                self._inflate(self._extents(None), self.shape, planes, out)
        except DamagedStreamError as error:
            raise self.error(f"is damaged: {error}") from None
        return out

    def _fill(self) -> Any:
        return self.attribute("_FillValue")

    def _inflate(self, extents: Extents, shape: tuple[int, ...], planes: Sequence[int] | None, out: np.ndarray) -> None:
        stream = Stream(self.file.raw, extents)
        plane_bytes = math.prod(shape[1:]) * self.dtype.itemsize
        for plane, target in [(0, out)] if planes is None else zip(planes, out, strict=True):
            stream.skip_to(plane * plane_bytes)
            stream.read_big_endian(target)
        stream.finish(shape[0] * plane_bytes)

    def _inflate_chunks(self, chunk: tuple[int, ...], planes: Sequence[int], out: np.ndarray) -> None:
        """Chunks at the edges are stored at full size."""
        values, wanted = np.empty(chunk, self.dtype), np.asarray(planes)
        counts = (range(math.ceil(length / side)) for length, side in zip(self.shape[1:], chunk[1:], strict=True))
        for first, *rest in itertools.product(np.unique(wanted // chunk[0]).tolist(), *counts):
            if extents := self._extents((first, *rest)):
                self._inflate(extents, chunk, None, values)
            else:
                values.fill(self._fill())
            inside = np.flatnonzero(wanted // chunk[0] == first)
            window = (slice(i * side, (i + 1) * side) for i, side in zip(rest, chunk[1:], strict=True))
            target = out[(slice(inside[0], inside[-1] + 1), *window)]
            target[...] = values[(wanted[inside] % chunk[0], *map(slice, target.shape[1:]))]

    def _is_deflated(self) -> bool:
        coder = ctypes.c_int()
        self._call(_library.SDgetcomptype, ctypes.byref(coder))
        return coder.value == SDC.COMP_DEFLATE

    def _chunk_shape(self) -> tuple[int, ...] | None:
        definition, flags = ((ctypes.c_int32 * 128)(), ctypes.c_int32())  # HDF_CHUNK_DEF starts with the lengths
        self._call(_library.SDgetchunkinfo, definition, ctypes.byref(flags))
        chunk = tuple(definition[: len(self.shape)])
        if flags.value and (min(chunk) < 1 or math.prod(chunk) > MOST_VALUES):
            raise self.error(f"has impossible chunks {chunk}")
        return chunk if flags.value else None

    def _extents(self, chunk: tuple[int, ...] | None) -> Extents:
        place = None if chunk is None else (ctypes.c_int32 * len(chunk))(*chunk)
        count = self._call(_library.SDgetdatainfo, place, 0, 0, None, None)
        offsets, lengths = (ctypes.c_int32 * count)(), (ctypes.c_int32 * count)()
        if count:
            self._call(_library.SDgetdatainfo, place, 0, count, offsets, lengths)
        return list(zip(offsets, lengths, strict=True))

    def _call(self, function: Any, *arguments: Any) -> int:
        if (result := function(self.sds._id, *arguments)) < 0:
            raise self.error("is truncated or damaged")
        return int(result)
