"""The whole chain, as a user would type it, on a simulated archive whose true classes are known."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from cloudhpc.errors import require
from cloudhpc.pipeline.devices import require_one_process
from cloudhpc.progress import Progress
from cloudhpc.report import figures
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.modis.hdf4 import open_hdf4
from cloudhpc.sensors.modis.radiances import DATASETS
from cloudhpc.settings import PathArg
from cloudhpc.store.files import header, owning, write_json
from cloudhpc.synthetic import modis
from cloudhpc.synthetic.clouds import CELL, REGIMES, regime_map

log = logging.getLogger(__name__)

CLASSES = len(REGIMES) - 1  # the clear regime isn't labelled
SHOWN_BAND = 5


def _scenes(day: int, *differences: dict) -> list[modis.Scene]:
    first = datetime(2019, 7, day, 15)
    return [
        modis.Scene(first + timedelta(minutes=100 * i), ("Terra", "Aqua")[i % 2], seed=10 * day + i, **own)
        for i, own in enumerate(differences)
    ]


ARCHIVE = {
    "training": _scenes(1, {}, {"lat": 25, "lon": -130}, {"land": 0.2}, {"lon": 0}, {"night": 1}),
    "held-out": _scenes(
        2, {"lon": 179, "land": 0.15, "geolocation": True}, {"night": 0.2}, {"land": 1, "lon": 20}
    ),
}


@dataclass(frozen=True)
class DemoResult:
    atlas: Path
    figures: list[Path]
    patches: int  # held out
    agreement: float  # adjusted Rand index with the planted regimes


def demo(out: PathArg = "demo", *, ranks: int = 2) -> DemoResult:
    """Simulate an archive in `out`, run the chain on it, and score and draw the held-out granules."""
    require_one_process("demo")
    folder = Path(out)
    granules, store, run, model, atlas = (
        folder / name for name in ("granules", "patches.h5", "run", "model.safetensors", "atlas")
    )
    with owning(folder, "demo.json"):
        write_json(folder / "demo.json", header("demo", 1, data="simulated"))
        log.info("This demo's granules are simulated. They have the real format, but are not observations.")
        _simulate(granules)
        mpirun = _mpirun(ranks)
        _run(mpirun, "patches", granules / "training", "--out", store)
        _run([], "train", "ricc", store, "--out", run, "--preset", "small")
        _run([], "cluster", store, "--run", run, "-k", CLASSES, "--out", model)
        _run(mpirun, "label", granules, "--model", model, "--out", atlas)
        rows = with_planted_regimes(pd.read_parquet(atlas), ARCHIVE["held-out"])
        drawn = _draw(rows, granules / "held-out", folder)
    return DemoResult(atlas, drawn, len(rows), adjusted_rand_score(rows["regime"], rows["label"]))


def with_planted_regimes(atlas: pd.DataFrame, scenes: list[modis.Scene]) -> pd.DataFrame:
    """The rows of these scenes, with each patch's true regime."""
    parts = []
    for scene in scenes:
        rows, (_, regimes) = (
            atlas[atlas["granule"] == scene.file_name("021KM")],
            regime_map(scene.seed, scene.shape),
        )
        parts.append(rows.assign(regime=regimes[rows["row"] // CELL, rows["col"] // CELL]))
    return pd.concat(parts)


def _simulate(granules: Path) -> None:
    if granules.exists():
        return
    aside = granules.with_suffix(".partial")
    jobs = [(scene, aside / part) for part, scenes in ARCHIVE.items() for scene in scenes]
    with ThreadPoolExecutor(2) as pool, Progress("Simulating", len(jobs), "granule") as progress:
        # NumPy simulates on the pool's threads, while this one alone uses the HDF4 library.
        for (scene, target), products in zip(
            jobs, pool.map(modis.simulate, [job[0] for job in jobs]), strict=True
        ):
            modis.write(scene, target, products)
            progress.advance()
    aside.rename(granules)


def _mpirun(ranks: int) -> list[str]:
    """An mpirun beside this Python comes from the mpich wheel, which is then the MPI that mpi4py loads."""
    mpirun = shutil.which(
        "mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    )
    if mpirun and find_spec("mpi4py"):
        return [mpirun, "-n", str(ranks)]
    log.warning("MPI is not installed, so one process does the work. pip install '.[mpich]' brings it.")
    return []


def _run(launcher: list[str], *arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    log.info("\n$ " + shlex.join([*(["mpirun", *launcher[1:]] if launcher else []), "cloudhpc", *words]))
    status = subprocess.run(
        [*launcher, sys.executable, "-P", "-m", "cloudhpc", *words], stdin=subprocess.DEVNULL
    ).returncode
    require(status == 0, f"the demo stopped at `cloudhpc {words[0]}`, with status {status}")


def _draw(rows: pd.DataFrame, granules: Path, folder: Path) -> list[Path]:
    images = {}
    for name in rows["granule"].unique():
        with open_hdf4(str(next(granules.rglob(name)))) as file:
            field = file[DATASETS[SHOWN_BAND]]
            counts = field.read([field.attribute("band_names").split(",").index(str(SHOWN_BAND))])[0]
            images[name] = field.packing().decode(counts)
    size, name = Modis().size, next(iter(images))
    patches = np.stack(
        [images[p.granule][p.row : p.row + size, p.col : p.col + size] for p in rows.itertuples()]
    )
    title = f"Simulated granule, band {SHOWN_BAND}. Unlabelled squares are too clear, or over land."
    drawn = {
        folder / "granule.png": figures.labelled_granule(
            images[name], rows[rows["granule"] == name], size, title
        ),
        folder / "classes.png": figures.gallery(
            patches, rows, "The most typical patches of each class (simulated)"
        ),
    }
    for path, figure in drawn.items():
        figure.savefig(path, dpi=110)
    return list(drawn)
