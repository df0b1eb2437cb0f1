"""cloudhpc-label against the plain script: whole processes, the paper's network, full-size granules."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import cloudhpc
from benchmarks.timing import race, report
from cloudhpc.synthetic.modis import Scene, write

BIN = Path(sys.executable).parent
# Four of six have ocean cloud. Each is linked under several names, which the page cache doesn't notice.
MIX: list[dict] = [{}, {"land": 0.3}, {"night": 1}, {"night": 0.3}, {"land": 1}, {"land": 0.1}]
COPIES = 5
NEAR_TIE = 1e-3  # of the distance: float32 cdist is no finer


def prepare(folder: Path) -> tuple[Path, Path]:
    """The simulated archive and a model, made once."""
    granules, model = folder / "granules", folder / "model.safetensors"
    if model.exists():
        return granules, model
    for number, own in enumerate(MIX):
        platform = ("Terra", "Aqua")[number % 2]
        scene = Scene(datetime(2019, 7, 1, number), platform, seed=100 + number, **own)
        for path, product in zip(write(scene, folder / "originals", deflate=5), ("021KM", "06_L2"), strict=True):
            for copy in range(COPIES):
                link = granules / replace(scene, start=scene.start + timedelta(days=copy)).file_name(product)
                link.parent.mkdir(exist_ok=True)
                link.unlink(missing_ok=True)
                link.hardlink_to(path)
    cloudhpc.patches(folder / "originals", folder / "patches.h5")
    cloudhpc.train("ricc", folder / "patches.h5", folder / "run", steps=100, batch_size=16)
    cloudhpc.cluster(folder / "patches.h5", folder / "run", model, k=42)
    return granules, model


def require_same_answer(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    ours, theirs = (rows.set_index(["granule", "row", "col"]).sort_index() for rows in (ours, theirs))
    pd.testing.assert_index_equal(ours.index, theirs.index, exact=False)
    decided = ours["margin"] > NEAR_TIE * ours["distance"]
    assert decided.mean() > 0.9
    np.testing.assert_array_equal(ours["label"][decided], theirs["label"][decided])
    for name in ours.columns.intersection(theirs.columns).drop(["label", "distance"]):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-4, err_msg=name)


def pinned(cores: int, *command: object) -> Callable[[], object]:
    words = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), *map(str, command)]
    return partial(subprocess.run, words, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True, capture_output=True)


def main(folder: Path, rounds: int) -> None:
    granules, model = prepare(folder)
    atlas, tables = folder / "atlas", [folder / "plain.parquet", folder / "published.parquet"]
    ours = [BIN / "cloudhpc-label", granules, "--model", model, "--out", atlas, "--overwrite", "--device", "cpu"]
    plain = [sys.executable, "-m", "benchmarks.plain_label", granules, model]
    rivals = {
        "cloudhpc": pinned(1, *ours),
        "plain script": pinned(1, *plain, tables[0]),
        "published method": pinned(1, *plain, tables[1], "published"),
        "two ranks": pinned(2, BIN / "mpirun", "-n", "2", *ours),
    }
    times = race(rivals, rounds)
    rows = pd.read_parquet(atlas)
    for table in tables:
        require_same_answer(rows, pd.read_parquet(table))
    job = f"`cloudhpc-label`, {COPIES * len(MIX)} granules, {len(rows):,} patches, one core"
    report(job, {name: times[name] for name in ("cloudhpc", "plain script")})
    report("The same", {name: times[name] for name in ("cloudhpc", "published method")})
    report("The same on two ranks", {"cloudhpc": times["two ranks"], "one rank": times["cloudhpc"]})
