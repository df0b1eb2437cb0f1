"""A patch store in the making.

HDF5 can't be appended to safely, so patches are committed to a journal beside the store. The store is
then written anew from the journal and from its own earlier contents, and renamed into place.

Every patch has a seeded `draw` in [0, 1). A granule's `reach` says that all its patches with a lower
draw are held; a sample is the patches with the lowest draws.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cloudhpc.errors import InputError
from cloudhpc.settings import require_same
from cloudhpc.store.journal import LEDGER, MAIN, Journal, open_journal, schema_of
from cloudhpc.store.patches import VERSION, PatchStore, write_store

LEDGER_COLUMNS = {"key": "str", "reach": "float64", "patches": "int64"}
PATCHES_AT_A_TIME = 1024


@dataclass
class _Piece:
    """The earlier store, or one part of the journal. Its rows follow its ledger's order."""

    ledger: pd.DataFrame
    rows: pd.DataFrame
    pixels: Callable[[], np.ndarray]


class Draft:
    def __init__(self, journal: Journal, earlier: PatchStore | None, shape: tuple[int, int, int]) -> None:
        self.journal, self.earlier, self.shape = journal, earlier, shape
        self.names = [name for name in journal.schemas[MAIN].names if name != "pixels"]
        self.finished = False

    def add(self, key: str, reach: float, pixels: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        kind = self.journal.schemas[MAIN].field("pixels").type
        blobs = pa.Array.from_buffers(kind, len(pixels), [None, pa.py_buffer(pixels.reshape(-1))])
        entry = {"key": [key], "reach": [reach], "patches": [len(pixels)]}
        self.journal.add({LEDGER: entry, MAIN: {**columns, "pixels": blobs}})

    def reaching(self, limit: float) -> pa.ChunkedArray:
        """Keys of the granules whose patches under `limit` are all held. A later entry never reaches less far."""
        keys = [piece.ledger["key"][piece.ledger["reach"] >= limit] for piece in self._pieces(["draw"])]
        return pa.chunked_array([pa.array(some.to_numpy(), pa.string()) for some in keys], pa.string())

    def progress(self) -> tuple[float, np.ndarray]:
        """The furthest reach, and the sorted draws of all patches held."""
        ledger, rows = _latest(self._pieces(["draw"]))
        return ledger["reach"].to_numpy(float).max(initial=0), np.sort(rows["draw"].to_numpy(float))

    def finish(self, path: Path, identity: Mapping[str, Any], limit: float) -> int:
        """Write the patches with draws below `limit`, if there are any, and return their number."""
        self.journal.commit()
        if self.earlier and not self.journal.parts:
            self.finished = True
            return len(self.earlier)
        pieces = self._pieces(self.names)
        ledger, rows = _latest(pieces)
        rows = rows[rows["draw"] < limit].sort_values("key", kind="stable").reset_index(drop=True)
        if len(rows):
            ledger = ledger.sort_values("key")
            ledger["patches"] = ledger["key"].map(rows["key"].value_counts()).fillna(0).astype("int64")
            ledger["reach"] = ledger["reach"].clip(upper=limit)
            columns = {name: rows[name].to_numpy() for name in self.names}
            entries = {name: ledger[name].to_numpy() for name in LEDGER_COLUMNS}
            write_store(path, identity, (len(rows), *self.shape), _runs(pieces, rows), columns, entries)
        self.finished = True
        return len(rows)

    def _pieces(self, names: list[str]) -> list[_Piece]:
        self.journal.commit()
        pieces = []
        if store := self.earlier:
            rows = pd.DataFrame({name: store.column(name) for name in names})
            pieces.append(_Piece(pd.DataFrame(store.ledger()), rows, lambda: store.pixels))
        for part in self.journal.parts:
            ledger, rows = self.journal.read(LEDGER, part), self.journal.read(MAIN, part, names)
            pieces.append(_Piece(ledger.to_pandas(), rows.to_pandas(), partial(self._pixels, part)))
        return pieces

    def _pixels(self, part: str) -> np.ndarray:
        blobs = self.journal.read(MAIN, part, ["pixels"])["pixels"].combine_chunks()
        return np.frombuffer(blobs.buffers()[1], np.float32, len(blobs) * np.prod(self.shape)).reshape(-1, *self.shape)


def _latest(pieces: list[_Piece]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each granule's last entry, and the rows of those entries with their key, piece and place in it."""
    if not pieces:
        return pd.DataFrame(columns=list(LEDGER_COLUMNS)), pd.DataFrame(columns=["key", "draw"])
    ledger = pd.concat([piece.ledger for piece in pieces], ignore_index=True)
    rows = pd.concat([piece.rows for piece in pieces], keys=range(len(pieces)), names=["piece", "place"]).reset_index()
    latest = ~ledger["key"].duplicated(keep="last")
    rows["key"] = ledger["key"].repeat(ledger["patches"]).array
    return ledger[latest], rows[latest.to_numpy().repeat(ledger["patches"])]


def _runs(pieces: list[_Piece], rows: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
    for number, group in rows.groupby("piece"):
        pixels, targets, places = pieces[number].pixels(), group.index.to_numpy(), group["place"].to_numpy()
        breaks = np.flatnonzero((np.diff(targets) != 1) | (targets[1:] % PATCHES_AT_A_TIME == 0)) + 1
        for run, sources in zip(np.split(targets, breaks), np.split(places, breaks), strict=True):
            yield int(run[0]), pixels[sources]


@contextmanager
def open_draft(
    path: Path, identity: Mapping[str, Any], columns: Mapping[str, str], shape: tuple[int, int, int], overwrite: bool
) -> Iterator[Draft]:
    if path.is_dir():
        raise InputError(path, "is a folder, and a patch store is a file. Choose another --out")
    folder = path.with_name(path.name + ".partial")
    main = schema_of({**columns, "draw": "float64"}).append(pa.field("pixels", pa.binary(4 * int(np.prod(shape)))))
    schemas = {MAIN: main, LEDGER: schema_of(LEDGER_COLUMNS)}
    with open_journal(folder, "partial patch store", VERSION, identity, schemas, overwrite) as journal:
        draft = Draft(journal, None, shape)
        try:
            if path.exists() and not overwrite:
                draft.earlier = PatchStore(path)
                require_same(path, {key: draft.earlier.header[key] for key in identity}, identity)
            yield draft
        finally:
            if draft.finished or not (journal.parts or journal.pending[LEDGER]):
                journal.remove()
