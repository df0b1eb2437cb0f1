"""The atlas: one Parquet row per labelled patch, with its bookkeeping beside it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cloudhpc.store.journal import LEDGER, MAIN, Journal, open_journal, schema_of

VERSION = 1
CLEAR = "_clear"
LABEL_COLUMNS = {"label": "int32", "distance": "float32", "margin": "float32"}
LEDGER_COLUMNS = {
    **dict.fromkeys(["key", "path", "status", "reason"], "str"),
    **dict.fromkeys(["patches", "clear"], "int32"),
}


class Atlas:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal

    def finished(self) -> pa.ChunkedArray:
        """Keys of the granules that need no more work. Failed ones are tried again."""
        ledgers = (self.journal.read(LEDGER, part, ["key", "status"]) for part in self.journal.parts)
        keys = (ledger["key"].filter(pc.not_equal(ledger["status"], "failed")) for ledger in ledgers)
        return pa.chunked_array([chunk for some in keys for chunk in some.chunks], pa.string())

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
