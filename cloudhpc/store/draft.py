"""A patch store in the making.

HDF5 can't be appended to safely, so columns are committed to a journal beside the store, and pixels to a spool.
A spool that holds just the store's pixels, in order, becomes the store. Otherwise the store is written anew from
the spool and from its own earlier contents.

Every patch has a seeded `draw` in [0, 1). A granule's `reach` says that all its patches with a lower
draw are held; a sample is the patches with the lowest draws.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from cloudhpc.errors import InputError
from cloudhpc.settings import require_same
from cloudhpc.store.files import move
from cloudhpc.store.hdf5 import ARRAY_OFFSET, wrap
from cloudhpc.store.journal import LEDGER, MAIN, Journal, open_journal, read_part, schema_of
from cloudhpc.store.patches import VERSION, PatchStore, write_store
from cloudhpc.store.spool import Spool

LEDGER_COLUMNS = {"key": "str", "reach": "float64", "patches": "int64"}
SPOOL, SHELL = "_pixels", "_shell.h5"
BYTES_AT_A_TIME = 2**24


class _Piece(NamedTuple):
    """The earlier store, or the journal. Its rows follow its ledger's order."""

    ledger: pd.DataFrame
    rows: pd.DataFrame
    pixels: Any


class Draft:
    def __init__(self, journal: Journal, shape: tuple[int, int, int]) -> None:
        self.journal, self.shape = journal, shape
        self.earlier: PatchStore | None = None
        self.finished = False
        if not (journal.folder / SPOOL).exists():  # it became the store, just before a kill
            journal.clear()
        self.spool = Spool(journal.folder / SPOOL, shape, len(self._committed(MAIN, ["draw"])))
        journal.before_commit = self.spool.sync

    def add(self, key: str, reach: float, pixels: np.ndarray, columns: Mapping[str, np.ndarray]) -> None:
        self.spool.append(pixels)
        self.journal.add({LEDGER: {"key": [key], "reach": [reach], "patches": [len(pixels)]}, MAIN: columns})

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
        names = self.journal.schemas[MAIN].names
        pieces = self._pieces(names)
        ledger, rows = _latest(pieces)
        rows = rows[rows["draw"] < limit].sort_values("key", kind="stable").reset_index(drop=True)
        if len(rows):
            ledger = ledger.sort_values("key")
            ledger["patches"] = ledger["key"].map(rows["key"].value_counts()).fillna(0).astype("int64")
            ledger["reach"] = ledger["reach"].clip(upper=limit)
            columns = {name: rows[name].to_numpy() for name in names}
            entries = {name: ledger[name].to_numpy() for name in LEDGER_COLUMNS}
            shape, shell = (len(rows), *self.shape), self.journal.folder / SHELL
            in_order = not self.earlier and np.array_equal(rows["place"], np.arange(self.spool.count))
            if in_order and self.spool.end >= 2 * ARRAY_OFFSET:
                write_store(shell, identity, shape, [], columns, entries)
                wrap(self.spool.path, self.spool.end, shell)
                move(self.spool.path, path)
            else:
                write_store(path, identity, shape, self._runs(pieces, rows), columns, entries)
        self.finished = True
        return len(rows)

    def _pieces(self, names: list[str]) -> list[_Piece]:
        self.journal.commit()
        pieces = []
        if store := self.earlier:
            rows = pd.DataFrame({name: store.column(name) for name in names})
            pieces.append(_Piece(pd.DataFrame(store.ledger()), rows, store.pixels))
        if self.journal.parts:
            ledger, rows = self._committed(LEDGER, list(LEDGER_COLUMNS)), self._committed(MAIN, names)
            pieces.append(_Piece(ledger.to_pandas(), rows.to_pandas(), self.spool))
        return pieces

    def _committed(self, table: str, names: list[str]) -> pa.Table:
        parts = [read_part(self.journal.folder / table / part, names) for part in self.journal.parts]
        return pa.concat_tables(parts) if parts else pa.table({})

    def _runs(self, pieces: list[_Piece], rows: pd.DataFrame) -> Iterator[tuple[int, np.ndarray]]:
        longest = max(1, BYTES_AT_A_TIME // (4 * np.prod(self.shape)))
        for number, group in rows.groupby("piece"):
            targets, places = group.index.to_numpy(), group["place"].to_numpy()
            breaks = np.flatnonzero((np.diff(targets) != 1) | (targets[1:] % longest == 0)) + 1
            for run, sources in zip(np.split(targets, breaks), np.split(places, breaks), strict=True):
                yield int(run[0]), pieces[number].pixels[sources]


def _latest(pieces: list[_Piece]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each granule's last entry, and the rows of those entries with their key, piece and place in it."""
    if not pieces:
        return pd.DataFrame(columns=list(LEDGER_COLUMNS)), pd.DataFrame(columns=["key", "draw"])
    ledger = pd.concat([piece.ledger for piece in pieces], ignore_index=True)
    rows = pd.concat([piece.rows for piece in pieces], keys=range(len(pieces)), names=["piece", "place"]).reset_index()
    latest = ~ledger["key"].duplicated(keep="last")
    rows["key"] = ledger["key"].repeat(ledger["patches"]).array
    return ledger[latest], rows[latest.to_numpy().repeat(ledger["patches"])]


@contextmanager
def open_draft(
    path: Path, identity: Mapping[str, Any], columns: Mapping[str, str], shape: tuple[int, int, int], overwrite: bool
) -> Iterator[Draft]:
    if path.is_dir():
        raise InputError(path, "is a folder, and a patch store is a file. Choose another --out")
    folder = path.with_name(path.name + ".partial")
    schemas = {MAIN: schema_of({**columns, "draw": "float64"}), LEDGER: schema_of(LEDGER_COLUMNS)}
    with open_journal(folder, "partial patch store", VERSION, identity, schemas, overwrite) as journal:
        draft = Draft(journal, shape)
        try:
            if path.exists() and not overwrite:
                draft.earlier = PatchStore(path)
                require_same(path, {key: draft.earlier.header[key] for key in identity}, identity)
            yield draft
        finally:
            if draft.finished or not (journal.parts or journal.pending[LEDGER]):
                for name in (SPOOL, SHELL):
                    (folder / name).unlink(missing_ok=True)
                journal.remove()
