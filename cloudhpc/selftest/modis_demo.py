"""RICC on full-size granules with five cloud regimes, land, night and a date-line crossing."""

import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from cloudhpc.selftest.rehearsal import Outcome, Rehearsal
from cloudhpc.sensors.modis.files import open_file
from cloudhpc.sensors.modis.radiances import DATASETS
from cloudhpc.store.atlas import read_header
from cloudhpc.store.files import build_once
from cloudhpc.synthetic import modis, record
from cloudhpc.synthetic.clouds import CELL, REGIMES, regime_map

CLASSES = len(REGIMES) - 1  # the clear regime isn't labelled
SHOWN_BAND = 5
RECORD = "19-years"


def _scenes(day: int, *differences: dict) -> list[modis.Scene]:
    first = datetime(2019, 7, day, 15)
    return [
        modis.Scene(first + timedelta(minutes=100 * i), ("Terra", "Aqua")[i % 2], seed=10 * day + i, **own)
        for i, own in enumerate(differences)
    ]


ARCHIVE = {
    "training": _scenes(1, {}, {"lat": 25, "lon": -130}, {"land": 0.2}, {"lon": 0}, {"night": 1}),
    "held-out": _scenes(2, {"lon": 179, "land": 0.15, "geolocation": True}, {"night": 0.2}, {"land": 1, "lon": 20}),
}


def perform(rehearsal: Rehearsal) -> list[Outcome]:
    rehearsal.cut(modis, ARCHIVE)
    atlas = rehearsal.learn("ricc", CLASSES)
    shown = f"granule, band {SHOWN_BAND}. Unlabelled squares are too clear, or over land."
    outcome = rehearsal.review("ricc", held_out(atlas), _image, CELL, shown)
    _simulate_record(outcome.atlas.with_name(RECORD), atlas, read_header(outcome.atlas)["model"])
    title = "The same classes in 19 simulated years, with planted trends"
    outcome.reports.append(rehearsal.report("ricc", RECORD, f"report-{RECORD}.html", title, 2))
    return [outcome]


def _simulate_record(folder: Path, atlas: pd.DataFrame, model: str) -> None:
    """Two days of granules have no trend to show."""
    if folder.exists() and read_header(folder)["model"] != model:
        shutil.rmtree(folder)
    build_once(folder, lambda aside: record.write(record.Climate(CLASSES, coverage=0.15, model=model), aside, atlas))


def held_out(atlas: pd.DataFrame) -> pd.DataFrame:
    """With each patch's planted regime."""
    parts = []
    for scene in ARCHIVE["held-out"]:
        rows, (_, regimes) = atlas[atlas["granule"] == scene.file_name("021KM")], regime_map(scene.seed, scene.shape)
        parts.append(rows.assign(planted=regimes[rows["row"] // CELL, rows["col"] // CELL]))
    return pd.concat(parts)


def _image(path: Path) -> np.ndarray:
    with open_file(str(path)) as file:
        field = file[DATASETS[SHOWN_BAND]]
        return field.packing().decode(field.read([field.attribute("band_names").split(",").index(str(SHOWN_BAND))])[0])
