"""DINO and DeepCluster on optical depth with four patterns, in both packings, by day and by night."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from cloudhpc.selftest.rehearsal import Outcome, Rehearsal
from cloudhpc.sensors.goes.cutter import Goes
from cloudhpc.sensors.goes.optical_depth import OpticalDepth
from cloudhpc.sensors.goes.product import open_product
from cloudhpc.synthetic import goes

CLASSES = len(goes.ORGANISATIONS)


def _scenes(days: range, hour: int = 15) -> list[goes.Scene]:
    first = datetime(2020, 1, 1, hour)
    return [
        goes.Scene(first + timedelta(day), (day + 2) % CLASSES, old=day % 8 < 4, night=hour < 9, seed=day)
        for day in days
    ]


ARCHIVE = {"training": _scenes(range(48)) + _scenes(range(4), hour=3), "held-out": _scenes(range(48, 72))}


def perform(rehearsal: Rehearsal) -> list[Outcome]:
    rehearsal.cut(goes, ARCHIVE)
    options = {"dino": (), "deepcluster": ("--classes", CLASSES)}
    atlases = {method: held_out(rehearsal.learn(method, CLASSES, *options[method])) for method in options}
    return [rehearsal.review(method, rows, _image, Goes().size, "optical depth") for method, rows in atlases.items()]


def held_out(atlas: pd.DataFrame) -> pd.DataFrame:
    """With each tile's planted pattern."""
    planted = {scene.file_name: scene.organisation for scene in ARCHIVE["held-out"]}
    return atlas.assign(planted=atlas["granule"].map(planted)).dropna(subset="planted")


def _image(path: Path) -> np.ndarray:
    with open_product(str(path)) as file:
        (whole,) = OpticalDepth(file["COD"], file["DQF"]).crops(np.zeros((1, 2), int), file.grid().shape[0])
        return whole.values
