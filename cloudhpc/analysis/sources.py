"""Atlases or AICCA tables, as Parquet files with an atlas's columns."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import batched, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cloudhpc.errors import InputError, require
from cloudhpc.progress import Progress
from cloudhpc.sensors import aicca
from cloudhpc.sensors.listing import Inputs, as_arguments, files_of
from cloudhpc.store import atlas
from cloudhpc.store.files import writing
from cloudhpc.store.journal import MANIFEST

THREADS = min(4, pa.cpu_count())  # each holds a million rows at a time
BLOCKS_IN_A_GROUP = 16


@dataclass(frozen=True)
class Source:
    files: list[Path]  # parts of atlases, or tables
    header: dict[str, Any] | None  # the first atlas's

    def names(self) -> list[str]:
        return list(dict.fromkeys((file.absolute().parent if self.header else file).name for file in self.files))

    def clear_files(self) -> list[Path]:
        return [file.parent / atlas.CLEAR / file.name for file in self.files]

    @contextmanager
    def as_parquet(self, properties: Sequence[str], time_format: str | None) -> Iterator[list[Path]]:
        """Tables are parsed once, into a temporary folder."""
        if self.header:
            yield self.files
            return
        tables = [aicca.open_table(file) for file in self.files]
        with TemporaryDirectory(prefix="cloudhpc-") as folder:

            def convert(number: int) -> Path:
                path = Path(folder, f"{number}.parquet")
                _write(aicca.read(tables[number], properties, time_format), path)
                progress.advance()
                return path

            with ThreadPoolExecutor(THREADS) as pool, Progress("Parsing", len(tables), "table") as progress:
                paths = list(pool.map(convert, range(len(tables))))
            converted = {file: path for file, path in zip(self.files, paths, strict=True) if path.exists()}
            if not converted:
                raise InputError(self.files[0], "has no rows")
            if len(converted) > 1:
                _require_distinct(converted)
            yield list(converted.values())


def find_source(inputs: Inputs) -> Source:
    """Atlases of one model, or CSV files."""
    arguments = as_arguments(inputs)
    files = files_of(arguments)
    folders = [file.parent for file in files if file.name == MANIFEST]
    if not folders:
        named = {Path(argument).resolve() for argument in arguments}
        tables = [file for file in files if file.name.lower().endswith(aicca.SUFFIXES) or file.resolve() in named]
        require(tables, f"found no atlas or CSV table in {', '.join(arguments[:3])}")
        return Source(tables, None)
    for argument in arguments:
        if not any(file.name == MANIFEST for file in files_of(argument)):
            raise InputError(argument, "can't be combined with an atlas, whose classes are its own")
    headers = [atlas.read_header(folder) for folder in folders]
    for folder, header in zip(folders, headers, strict=True):
        if header["model"] != headers[0]["model"]:
            raise InputError(folder, f"was labelled by another model than {folders[0]}, so their classes differ")
    if len(folders) > 1:
        _require_apart(folders)
    return Source([part for folder in folders for part in atlas.parts(folder)], headers[0])


def _require_apart(folders: list[Path]) -> None:
    seen: list[pa.Array] = []
    for folder in folders:
        keys = atlas.finished(folder)
        if shared := pc.sum(pc.is_in(keys, pa.chunked_array(seen, pa.string()))).as_py():
            raise InputError(folder, f"shares {shared:,} granules with the other atlases, which would count twice")
        seen += keys.chunks


def _require_distinct(converted: dict[Path, Path]) -> None:
    """A table whose first patch is in another is a copy or an overlapping export."""
    names = ["time", "lat", "lon", "label", "platform"]
    heads = (islice(pq.ParquetFile(path).iter_batches(1, columns=names), 1) for path in converted.values())
    rows = {str(file): row.to_pandas() for file, head in zip(converted, heads, strict=True) for row in head}
    if not rows:
        return
    firsts = pd.concat(rows, names=["file"]).reset_index("file").dropna()
    likely = pc.field("time").isin(pa.array(firsts["time"])) & pc.field("lat").isin(pa.array(firsts["lat"]))
    for file, path in converted.items():
        others = firsts[firsts["file"] != str(file)]
        for twin in pq.read_table(path, columns=names, filters=likely).to_pandas().merge(others)["file"]:
            raise InputError(file, f"repeats patches of {twin}, which would count twice")


def _write(batches: Iterator[pa.RecordBatch], path: Path) -> None:
    with writing(path), ExitStack() as stack:
        writer = None
        for group in map(pa.Table.from_batches, batched(batches, BLOCKS_IN_A_GROUP)):
            options = {"use_dictionary": ["label", "platform"], "compression": None, "write_statistics": False}
            writer = writer or stack.enter_context(pq.ParquetWriter(path, group.schema, **options))
            writer.write_table(group.unify_dictionaries())
