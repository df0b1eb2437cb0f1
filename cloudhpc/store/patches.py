"""The patch store: pixels(patch, channel, y, x), with each patch's metadata."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cloudhpc.settings import PathArg, require_seed
from cloudhpc.store.files import header
from cloudhpc.store.hdf5 import add_columns, open_table, read_column, write_column, writing_table

KIND, VERSION = "patch store", 1
LEDGER = "_granules"
AXES = ("patch", "channel", "y", "x")


class PatchStore:
    def __init__(self, path: PathArg) -> None:
        self.path = Path(path)
        self.file, self.header = open_table(self.path, KIND, VERSION)
        self.source: dict[str, Any] = self.header["source"]
        self.pixels = self.file["pixels"]  # read on demand

    def __len__(self) -> int:
        return len(self.pixels)

    def __contains__(self, column: str) -> bool:
        return column in self.file

    def read(self, indices: np.ndarray) -> np.ndarray:
        """Pixels, in any order. One read a patch is quicker than HDF5's selection of many."""
        return np.stack([self.pixels[index] for index in indices.tolist()])

    def sample(self, most: int, seed: int) -> np.ndarray:
        """Sorted indices."""
        require_seed(seed)
        return np.sort(np.random.default_rng(seed).permutation(len(self))[:most])

    def column(self, name: str) -> np.ndarray:
        return read_column(self.file[name])

    def columns(self) -> dict[str, np.ndarray]:
        return {name: self.column(name) for name in self.file if name not in (*AXES, "pixels", LEDGER)}

    def ledger(self) -> dict[str, np.ndarray]:
        return {name: read_column(item) for name, item in self.file[LEDGER].items()}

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
    axes = {axis: np.arange(length) for axis, length in zip(AXES, shape, strict=True)}
    axes["channel"] = np.array(identity["source"]["channels"], object)
    with writing_table(path, header(KIND, VERSION, **identity), "pixels", axes) as pixels:
        pixels.attrs["units"] = identity["source"]["units"]
        for start, values in runs:
            pixels[start : start + len(values)] = values
        add_columns(pixels, columns)
        for name, values in ledger.items():
            write_column(pixels.file.require_group(LEDGER), name, values)
