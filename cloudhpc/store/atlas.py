"""The atlas: one Parquet row per labelled patch, with its bookkeeping beside it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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

    def finished(self) -> set[str]:
        """Keys of the granules that need no more work. Failed ones are tried again."""
        keys: set[str] = set()
        for part in self.journal.parts:
            ledger = self.journal.read(LEDGER, part, ["key", "status"]).to_pydict()
            keys.update(key for key, status in zip(ledger["key"], ledger["status"], strict=True) if status != "failed")
        return keys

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
