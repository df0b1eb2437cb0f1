"""Rank 0's work for an archive of 4 million granules, on names alone: python -m benchmarks.archive_at_scale"""

import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cloudhpc.sensors.listing import find
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.sensor import COMMON_COLUMNS
from cloudhpc.store.atlas import LABEL_COLUMNS, open_atlas
from cloudhpc.store.journal import LEDGER

GRANULES, WRITTEN, PATCHES = 4_000_000, 10_000, 50


@contextmanager
def timed(job: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{job}: {time.perf_counter() - start:.1f} s; peak so far {peak:.1f} GiB", flush=True)


def names() -> Iterator[str]:
    for number in range(GRANULES):
        day, slot = divmod(number // 2, 288)
        year, day = 2003 + day // 365, 1 + day % 365
        for product in ("021KM", "06_L2"):
            name = ("MOD", "MYD")[number % 2] + product
            stamp = f"A{year}{day:03}.{slot // 12:02}{slot % 12 * 5:02}"
            yield f"/data/61/{name}/{year}/{day:03}/{name}.{stamp}.061.2021001000000.hdf\n"


def main(folder: Path) -> None:
    with (folder / "list.txt").open("w") as listing:
        listing.writelines(names())
    with timed(f"Reading and pairing {2 * GRANULES:,} names"):
        granules = Modis().granules(find(f"@{folder}/list.txt", folder / "atlas")[1])
    rows = {name: np.ones(PATCHES, dtype) for name, dtype in (LABEL_COLUMNS | Modis.columns).items()}
    with open_atlas(folder / "atlas", {}, Modis.columns, COMMON_COLUMNS, overwrite=False) as atlas:
        with timed(f"Writing {WRITTEN:,} granules of {PATCHES} patches"):
            for granule in granules[:WRITTEN]:
                atlas.add({"key": granule.key, "path": granule.paths[0], "status": "labelled"}, rows, rows)
            atlas.journal.commit()
        for start in range(WRITTEN, GRANULES, WRITTEN):
            keys = [granule.key for granule in granules[start : start + WRITTEN]]
            atlas.journal.add({LEDGER: {"key": keys, "status": ["skipped"] * len(keys)}})
            atlas.journal.commit()
        with timed("Finding what is finished, to resume"):
            assert len(atlas.finished()) == GRANULES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
