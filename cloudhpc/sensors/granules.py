"""The units of work. An archive's are kept as columns, and become objects only when they are handed out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cloudhpc.sensors.paths import Paths

ABSENT = -1


class Granule(NamedTuple):
    key: str  # names the observation, whichever copy of it is read
    platform: str
    paths: tuple[str, ...]  # the first gives the atlas's `granule`. A missing one is ""

    @property
    def path(self) -> str:
        """For messages."""
        return next(filter(None, self.paths))


@dataclass(frozen=True)
class Granules:
    keys: pa.Array
    platforms: pa.Array
    places: np.ndarray  # (granule, file), among `files`
    files: Paths

    @classmethod
    def of(cls, granules: Sequence[Granule]) -> Self:
        """Of one file each."""
        keys, platforms = (pa.array([granule[field] for granule in granules], pa.string()) for field in (0, 1))
        return cls(keys, platforms, np.arange(len(keys))[:, None], Paths.of(granule.path for granule in granules))

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, some: slice) -> list[Granule]:
        columns = self.keys[some].to_pylist(), self.platforms[some].to_pylist(), self.places[some].tolist()
        return [
            Granule(key, platform, tuple("" if place == ABSENT else self.files[place] for place in places))
            for key, platform, places in zip(*columns, strict=True)
        ]

    def __iter__(self) -> Iterator[Granule]:
        for start in range(0, len(self), 1024):
            yield from self[start : start + 1024]

    def take(self, which: np.ndarray) -> Self:
        return replace(
            self, keys=self.keys.take(which), platforms=self.platforms.take(which), places=self.places[which]
        )

    def without(self, keys: pa.Array | pa.ChunkedArray) -> Self:
        return self.take(np.flatnonzero(pc.invert(pc.is_in(self.keys, keys)))) if len(keys) else self
