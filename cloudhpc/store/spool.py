"""Pixels as they are cut, in a bare file that has room in front for a store's HDF5 header."""

import math
import os
from pathlib import Path

import numpy as np

from cloudhpc.errors import InputError
from cloudhpc.store.files import sync, writing
from cloudhpc.store.hdf5 import ARRAY_OFFSET


class Spool:
    def __init__(self, path: Path, shape: tuple[int, int, int], count: int) -> None:
        """Whatever follows the first `count` patches was never committed, and is dropped."""
        self.path, self.shape, self.count = path, shape, count
        with writing(path), path.open("ab") as file:
            if count and file.tell() < self.end:
                raise InputError(path, "has been cut short. Add --overwrite to start again")
            file.truncate(self.end)

    @property
    def end(self) -> int:
        return ARRAY_OFFSET + self.count * math.prod(self.shape) * 4

    def append(self, pixels: np.ndarray) -> None:
        with writing(self.path), self.path.open("r+b") as file:
            file.seek(self.end)
            file.write(np.ascontiguousarray(pixels, "<f4").reshape(-1).data)
            # Starts the write to disk, so that a commit has little to wait for.
            os.posix_fadvise(file.fileno(), self.end, pixels.nbytes, os.POSIX_FADV_DONTNEED)
        self.count += len(pixels)

    def sync(self) -> None:
        with writing(self.path):
            sync(self.path)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        return np.memmap(self.path, "<f4", "r", ARRAY_OFFSET, (self.count, *self.shape))[places]
