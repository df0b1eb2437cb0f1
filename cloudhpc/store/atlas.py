"""The atlas: one Parquet row per labelled patch, with its bookkeeping beside it."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cloudhpc.errors import InputError
from cloudhpc.store.files import parse_header
from cloudhpc.store.journal import LEDGER, MAIN, MANIFEST, Journal, committed, open_journal, read_part, schema_of

log = logging.getLogger(__name__)

VERSION = 1
CLEAR = "_clear"
LABEL_COLUMNS = {"label": "int32", "distance": "float32", "margin": "float32"}
LEDGER_COLUMNS = {
    **dict.fromkeys(["key", "path", "status", "reason"], "str"),
    **dict.fromkeys(["patches", "clear"], "int32"),
}


def read_header(folder: Path) -> dict[str, Any]:
    return parse_header(folder, (folder / MANIFEST).read_bytes(), "atlas", VERSION)


def parts(folder: Path) -> list[Path]:
    """The files of its rows. Only the latest commit can be unfinished, so any other without its rows has lost them."""
    entered, names = committed(folder / LEDGER), committed(folder)
    for name in sorted(set(entered) - set(names)):
        if name != entered[-1]:
            raise InputError(folder / name, "is missing. Repeat `cloudhpc label` to restore it")
        log.warning(f"{folder} lacks its latest rows. Unless it is still being labelled, repeat `cloudhpc label`")
    return [folder / name for name in names]


def finished(folder: Path) -> pa.ChunkedArray:
    """Keys of the granules that need no more work. Failed ones are tried again."""
    ledgers = (read_part(folder / LEDGER / part, ["key", "status"]) for part in committed(folder))
    keys = (ledger["key"].filter(pc.not_equal(ledger["status"], "failed")) for ledger in ledgers)
    return pa.chunked_array([chunk for some in keys for chunk in some.chunks], pa.string())


class Atlas:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def add(self, entry: Mapping[str, Any], rows: Mapping[str, Any], clear: Mapping[str, Any]) -> None:
        self.journal.add({LEDGER: {name: [value] for name, value in entry.items()}, MAIN: rows, CLEAR: clear})


@contextmanager
def open_atlas(
    folder: Path,
    model: Mapping[str, Any],
    columns: Mapping[str, str],
    clear_columns: Mapping[str, str],
    overwrite: bool,
) -> Iterator[Atlas]:
    """`model` identifies the model. An atlas refuses rows from any other."""
    tables = {MAIN: LABEL_COLUMNS | dict(columns), CLEAR: clear_columns, LEDGER: LEDGER_COLUMNS}
    schemas = {table: schema_of(columns) for table, columns in tables.items()}
    with open_journal(folder, "atlas", VERSION, model, schemas, overwrite) as journal:
        yield Atlas(journal)
