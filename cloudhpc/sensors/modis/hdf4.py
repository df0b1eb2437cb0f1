"""HDF4 datasets: pyhdf for the structure, and our own reading of deflate streams.

ISA-L inflates faster than the HDF4 library. And the library stops as soon as it has the bytes it was
asked for, before the stream's checksum, so it hands back damaged data without a word.
"""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import numpy as np
from pyhdf import _hdfext
from pyhdf.error import HDF4Error
from pyhdf.SD import SD, SDC

from cloudhpc.errors import InputError
from cloudhpc.sensors.chunks import Place, gather
from cloudhpc.sensors.modis.dataset import Dataset, File
from cloudhpc.sensors.modis.inflate import DamagedStreamError, Extents, Stream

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
def opened(path: str, raw: BinaryIO) -> Iterator[File]:
    try:
        with ExitStack() as stack:
            name = Path(path)
            if not path.isascii():  # pyhdf encodes a path as UTF-8, whatever the disk has
                name = Path(stack.enter_context(TemporaryDirectory()), "granule.hdf")
                name.symlink_to(Path(path).absolute())
            sd = SD(str(name))
            stack.callback(sd.end)
            yield _File(path, sd, raw)
    except HDF4Error as error:
        raise InputError(path, f"is truncated or damaged (HDF4: {error})") from None


class _File:
    def __init__(self, path: str, sd: SD, raw: BinaryIO) -> None:
        self.path, self.sd, self.raw = path, sd, raw

    def __getitem__(self, name: str) -> Dataset:
        try:
            return _Dataset(self, name, self.sd.select(name))
        except HDF4Error:
            raise InputError(self.path, f"has no dataset {name}") from None


class _Dataset(Dataset):
    def __init__(self, file: _File, name: str, sds: Any) -> None:
        _, _, lengths, kind, _ = sds.info()
        super().__init__(file.path, name, tuple(np.atleast_1d(lengths).tolist()), np.dtype(DTYPES.get(kind, "V")))
        self.file, self.sds = file, sds

    def find_attribute(self, name: str) -> Any:
        attribute = self.sds.attr(name)
        try:
            attribute.index()
        except HDF4Error:
            return None
        return attribute.get()

    def read(self, planes: Sequence[int] | None = None) -> np.ndarray:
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
                self._inflate_chunks(chunk, planes, out)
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

    def _inflate_chunks(self, chunk: Place, planes: Sequence[int] | None, out: np.ndarray) -> None:
        """Chunks at the edges are stored at full size."""
        values = np.empty(chunk, self.dtype)

        def read(start: Place) -> np.ndarray:
            if extents := self._extents(tuple(at // side for at, side in zip(start, chunk, strict=True))):
                self._inflate(extents, chunk, None, values)
            else:
                values.fill(self._fill())
            return values

        corners = [(plane, *[0] * (len(chunk) - 1)) for plane in planes or [0]]
        gather(corners, chunk, read, out[None] if planes is None else out[:, None])

    def _is_deflated(self) -> bool:
        coder = ctypes.c_int()
        self._call(_library.SDgetcomptype, ctypes.byref(coder))
        return coder.value == SDC.COMP_DEFLATE

    def _chunk_shape(self) -> tuple[int, ...] | None:
        definition, flags = ((ctypes.c_int32 * 128)(), ctypes.c_int32())  # HDF_CHUNK_DEF starts with the lengths
        self._call(_library.SDgetchunkinfo, definition, ctypes.byref(flags))
        chunk = tuple(definition[: len(self.shape)])
        if not flags.value:
            return None
        if min(chunk) < 1:
            raise self.error(f"has impossible chunks {chunk}")
        self.require_modest(chunk)
        return chunk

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
