"""A small simulated archive, and each stage's output from it. Tests must leave these as they are."""

import shutil
from datetime import datetime, timedelta

import pandas as pd
import pytest

import cloudhpc
from cloudhpc.synthetic.modis import Scene, write

DIFFERENCES = [{}, {"lon": 180}, {"land": 0.3}, {"night": 1}, {"geolocation": True}, {"land": 1}, {}, {}]
SCENES = [
    Scene(datetime(2019, 7, 1) + timedelta(hours=i), ("Terra", "Aqua")[i % 2], scans=26, seed=i, **own)
    for i, own in enumerate(DIFFERENCES)
]
TINY = {"preset": "small", "width": 2, "batch_size": 8}


@pytest.fixture(scope="session")
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("chain")


@pytest.fixture(scope="session")
def archive(work):
    for scene in SCENES:
        write(scene, work / "granules")
    return work / "granules"


@pytest.fixture
def own_archive(archive, tmp_path):
    """A copy to spoil."""
    return shutil.copytree(archive, tmp_path / "granules")


@pytest.fixture(scope="session")
def store(archive, work):
    cloudhpc.patches(archive, work / "patches.h5")
    return work / "patches.h5"


@pytest.fixture(scope="session")
def trained(store, work):
    return cloudhpc.train("ricc", store, work / "run", steps=20, **TINY)


@pytest.fixture(scope="session")
def model(store, trained, work):
    cloudhpc.cluster(store, trained, work / "model.safetensors", k=4)
    return work / "model.safetensors"


@pytest.fixture(scope="session")
def atlas(archive, model, work):
    cloudhpc.label(archive, model, work / "atlas")
    return work / "atlas"


@pytest.fixture
def rows(atlas):
    return pd.read_parquet(atlas)
