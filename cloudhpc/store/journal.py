"""A Parquet folder that grows granule by granule, and commits as it goes.

A commit is one numbered part in the folder and in each side table. The main part is renamed into
place last, so a side part without one is an unfinished commit, and is dropped.
"""

import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cloudhpc.settings import require_same
from cloudhpc.store.files import LOCK, header, owning, parse_header, replacing, write_json

MAIN, LEDGER = ".", "_granules"
MANIFEST = "_manifest.json"
MOST_BUFFERED_BYTES = 2**28
# A kill costs a tenth of the time run so far, within these limits; a long job still makes few files.
SHORTEST_WAIT, LONGEST_WAIT = 5.0, 300.0


def schema_of(columns: Mapping[str, str]) -> pa.Schema:
    return pa.schema({name: pa.from_numpy_dtype(np.dtype(dtype)) for name, dtype in columns.items()})


def rows_of(schema: pa.Schema, columns: Mapping[str, Any]) -> pa.RecordBatch:
    """A column that isn't given is null."""
    count = len(next(iter(columns.values()), ()))
    arrays = [
        pa.array(columns[field.name]).cast(field.type, safe=False)
        if count and field.name in columns
        else pa.nulls(count, field.type)
        for field in schema
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def committed(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("part-*.parquet"))


def read_part(path: Path, columns: list[str] | None = None) -> pa.Table:
    with pq.ParquetFile(path) as file:
        return file.read(columns)


class Journal:
    def __init__(self, folder: Path, schemas: Mapping[str, pa.Schema]) -> None:
        self.folder, self.schemas = folder, schemas
        self.pending: dict[str, list[pa.RecordBatch]] = {table: [] for table in schemas}
        self.pending_bytes = 0
        self.before_commit: Callable[[], None] = lambda: None
        self.started = self.committed = time.monotonic()
        self.parts = committed(folder)
        for table in schemas.keys() - {MAIN}:
            (folder / table).mkdir(exist_ok=True)
            for name in {path.name for path in (folder / table).glob("part-*.parquet")}.difference(self.parts):
                (folder / table / name).unlink()

    def add(self, tables: Mapping[str, Mapping[str, Any]]) -> None:
        """One granule's columns for each table. They are committed together or not at all."""
        batches = {table: rows_of(self.schemas[table], columns) for table, columns in tables.items()}
        for table, rows in batches.items():
            self.pending[table].append(rows)
            self.pending_bytes += rows.nbytes
        now = time.monotonic()
        wait = min(max((now - self.started) / 10, SHORTEST_WAIT), LONGEST_WAIT)
        if now - self.committed > wait or self.pending_bytes > MOST_BUFFERED_BYTES:
            self.commit()

    def commit(self) -> None:
        pending, self.pending = self.pending, {table: [] for table in self.schemas}
        self.pending_bytes = 0
        if not pending[LEDGER]:
            return
        self.before_commit()
        name = f"part-{int(self.parts[-1][5:-8]) + 1 if self.parts else 0:08}.parquet"
        for table in sorted(self.schemas, key=lambda table: table == MAIN):
            with replacing(self.folder / table / name) as aside:
                pq.write_table(pa.Table.from_batches(pending[table], self.schemas[table]), aside, compression="zstd")
        self.parts.append(name)
        self.committed = time.monotonic()

    def clear(self) -> None:
        self.parts = []
        _empty(self.folder, [])

    def remove(self) -> None:
        """In an order that leaves a sound journal, or an empty folder, after a kill at any point."""
        _empty(self.folder, self.schemas)
        for path in [*self.folder.glob(".*.tmp"), self.folder / MANIFEST, self.folder / LOCK]:
            path.unlink()
        with suppress(OSError):  # on NFS, the open lock lingers under another name
            self.folder.rmdir()


def _empty(folder: Path, tables: Iterable[str]) -> None:
    for part in sorted(folder.glob("part-*.parquet")):
        part.unlink()
    for table in set(tables) - {MAIN}:
        shutil.rmtree(folder / table, ignore_errors=True)


@contextmanager
def open_journal(
    folder: Path,
    kind: str,
    version: int,
    identity: Mapping[str, Any],
    schemas: Mapping[str, pa.Schema],
    overwrite: bool,
) -> Iterator[Journal]:
    """Starts or resumes a journal. It only ever holds work of one `identity`."""
    manifest = folder / MANIFEST
    with owning(folder, MANIFEST):
        if manifest.exists():
            stored = parse_header(folder, manifest.read_bytes(), kind, version)
            if overwrite:
                _empty(folder, schemas)
            elif any(folder.glob("part-*.parquet")):
                require_same(folder, {key: stored[key] for key in identity}, identity)
        write_json(manifest, header(kind, version, **identity))
        journal = Journal(folder, schemas)
        try:
            yield journal
        except Exception:
            journal.commit()
            raise
        journal.commit()
