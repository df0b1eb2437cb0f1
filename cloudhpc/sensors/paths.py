"""Millions of paths in little memory: Arrow holds each name's bytes, and each folder's once."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

BATCH = 2**16
SCHEMA = pa.schema({"folder": pa.dictionary(pa.int32(), pa.binary()), "name": pa.binary()})


def readable(text: str) -> str:
    """For tables, which hold UTF-8: the same whatever the locale, with a path's other bytes as escapes."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


@dataclass(frozen=True)
class Paths:
    folders: pa.ChunkedArray
    names: pa.ChunkedArray

    @classmethod
    def of(cls, paths: Iterable[str]) -> Self:
        batches = []
        for whole in itertools.batched(map(os.fsencode, paths), BATCH):
            folders = pa.array([path[: path.rfind(b"/") + 1] for path in whole]).dictionary_encode()
            batches.append(pa.record_batch([folders, [path.rpartition(b"/")[2] for path in whole]], SCHEMA))
        return cls(*pa.Table.from_batches(batches, SCHEMA).columns)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, place: int) -> str:
        return os.fsdecode(self.folders[place].as_py() + self.names[place].as_py())

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def named(self, pattern: str) -> pa.ChunkedArray:
        """Which names match in full."""
        return pc.match_substring_regex(self.names, f"^(?:{pattern})$")

    def where(self, wanted: pa.ChunkedArray) -> Self:
        return self if pc.all(wanted).as_py() else type(self)(self.folders.filter(wanted), self.names.filter(wanted))
