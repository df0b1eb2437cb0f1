"""Reads parts of a zlib stream while checking all of it."""

import os
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from isal import igzip_lib

Extents = list[tuple[int, int]]  # (offset, length) in the file

PIECE = 1 << 17  # bytes at a time, in and out: stays in the L2 cache


class DamagedStreamError(Exception):
    pass


class Stream:
    """Nothing read can be trusted until `finish` has returned."""

    def __init__(self, file: BinaryIO, extents: Extents) -> None:
        self.input = self._compressed(file, extents)
        self.inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)
        self.position = 0

    def skip_to(self, position: int) -> None:
        while self.position < position:
            self._take(min(PIECE, position - self.position))

    def read_big_endian(self, out: np.ndarray) -> None:
        values, stored = out.reshape(-1), out.dtype.newbyteorder(">")
        step = PIECE // stored.itemsize
        for start in range(0, len(values), step):
            target = values[start : start + step]
            target[:] = np.frombuffer(self._take(target.nbytes), stored)

    def finish(self, length: int) -> None:
        """Read on to the checksum, which must come after exactly `length` bytes."""
        self.skip_to(length)
        while not self.inflater.eof:
            if self._inflate(1):
                raise DamagedStreamError("its compressed data are longer than its shape")

    def _take(self, count: int) -> bytes:
        data = self._inflate(count)
        while len(data) < count:
            data += self._inflate(count - len(data))
        self.position += count
        return data

    def _inflate(self, most: int) -> bytes:
        try:
            return self.inflater.decompress(next(self.input) if self.inflater.needs_input else b"", most)
        except (StopIteration, EOFError):
            raise DamagedStreamError("its compressed data end early") from None
        except igzip_lib.IsalError as error:  # type: ignore[misc]
            raise DamagedStreamError(f"its compressed data don't check out ({error})") from None

    @staticmethod
    def _compressed(file: BinaryIO, extents: Extents) -> Iterator[bytes]:
        for offset, length in extents:
            for start in range(offset, offset + length, 8 * PIECE):
                yield os.pread(file.fileno(), min(8 * PIECE, offset + length - start), start)
