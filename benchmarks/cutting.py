"""cloudhpc patches against plain scripts, and --help: whole processes on one core."""

import sys
from datetime import datetime, timedelta
from pathlib import Path

import h5py
import numpy as np
import xarray as xr

import cloudhpc
from benchmarks import labelling
from benchmarks.labelling import BIN, pinned
from benchmarks.timing import race, report, spread
from cloudhpc.synthetic import goes

SCENES, DISTINCT = 300, 8


def goes_archive(folder: Path) -> Path:
    """Both packings. Each file is linked under several names."""
    scenes = [goes.Scene(datetime(2020, 1, 1, 15) + timedelta(i), i % 4, old=i % 8 < 4, seed=i) for i in range(SCENES)]
    if not (folder / scenes[-1].file_name).exists():
        for number, scene in enumerate(scenes):
            if number < DISTINCT:
                goes.write(scene, folder)
            else:
                (folder / scene.file_name).hardlink_to(next(folder.rglob(scenes[number % DISTINCT].file_name)))
    return folder


def compare(job: str, inputs: Path, folder: Path, rounds: int, script: str, *arguments: Path) -> None:
    ours, theirs = folder / "ours.h5", folder / "plain.nc"
    rivals = {
        "cloudhpc": pinned(1, BIN / "cloudhpc", "patches", inputs, "--out", ours, "--overwrite"),
        "plain script": pinned(1, sys.executable, "-m", f"benchmarks.{script}", inputs, *arguments, theirs),
    }
    times = race(rivals, rounds)
    with h5py.File(ours) as first, h5py.File(theirs) as second:
        order = np.argsort(first["granule"][:], kind="stable") if "granule" in second else slice(None)
        for name in ("pixels", "cot_mean"):
            np.testing.assert_allclose(first[name][:][order].squeeze(), second[name], rtol=1e-4, atol=1e-5)
        report(f"`cloudhpc patches`, {job}, {len(first['pixels']):,} patches", times)


def main(folder: Path, rounds: int) -> None:
    compare("30 MODIS granules", labelling.prepare(folder)[0], folder, rounds, "plain_modis")
    scenes, corners = goes_archive(folder / "scenes"), folder / "corners.csv"
    cloudhpc.patches(scenes, folder / "ours.h5", overwrite=True)
    with xr.open_dataset(folder / "ours.h5") as store:
        store[["granule", "row", "col"]].to_dataframe().to_csv(corners)
    compare(f"{SCENES} GOES scenes", scenes, folder, rounds, "plain_goes", corners)
    times = race({"help": pinned(1, BIN / "cloudhpc", "--help")}, 15)
    print(f"| `cloudhpc --help` | {spread(times['help'])} | | | |")
