import numpy as np
import pandas as pd
import pytest

import cloudhpc
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.sensor import COMMON_COLUMNS
from cloudhpc.store.atlas import open_atlas
from cloudhpc.synthetic.textures import pattern
from tests.training import tiny

K = 4


def write_atlas(folder, rows, model="m", key="all"):
    """Rows of label 0 go to the table of clear patches."""
    identity = {"model": model, "classes": K, "source": Modis().describe()}
    with open_atlas(folder, identity, Modis.columns, COMMON_COLUMNS, overwrite=False) as atlas:
        for number, some in enumerate(np.array_split(np.arange(len(rows)), 3)):
            own = rows.iloc[some]
            tables = (
                {name: part[name].to_numpy() for name in own} for part in (own[own.label > 0], own[own.label == 0])
            )
            atlas.add({"key": f"{key}{number}", "status": "labelled"}, *tables)
            atlas.journal.commit()
    return folder


@pytest.fixture(scope="session")
def patches():
    """Overpasses of a box across the date line, near midnight, in no order, with some properties unknown."""
    random, count = np.random.default_rng(0), 9000
    aqua = random.random(count) < 0.5
    seconds = 86_400 * random.integers(130, size=count) + 10_800 * aqua + random.integers(-20, 20, count)
    return pd.DataFrame(
        {
            "label": random.integers(K + 1, size=count),
            "time": np.datetime64("2003-11-15", "ms") + seconds.astype("timedelta64[s]"),
            "lat": random.uniform(-2, 2, count).astype("f4"),
            "lon": ((random.uniform(177, 183, count) + 180) % 360 - 180).astype("f4"),
            "platform": np.where(aqua, "Aqua", "Terra"),
            "cloud_fraction": random.uniform(0.3, 1, count).astype("f4"),
            "cot_mean": np.where(random.random(count) < 0.1, np.nan, np.exp(random.uniform(0, 4, count))).astype("f4"),
            "ctp_mean": random.uniform(200, 950, count).astype("f4"),
        }
    )


@pytest.fixture(scope="session")
def scattered(patches, tmp_path_factory):
    return write_atlas(tmp_path_factory.mktemp("scattered") / "atlas", patches)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that small inputs cross every boundary that large ones do."""
    monkeypatch.setattr("cloudhpc.analysis.sample.VALUES_AT_A_TIME", 500)
    monkeypatch.setattr("cloudhpc.analysis.record.ROWS_AT_A_TIME", 1000)
    monkeypatch.setattr("cloudhpc.figures.style.DPI", 30)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    """120 textures of three kinds, hourly at two sites in turn, with a store, two ViT models and an atlas."""
    folder, random = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0)
    number = np.arange(120)
    fields = [
        pattern(random, (32, 32), 4 * 2 ** (i % 3)) * 0.3 + np.array([i % 3, i % 3 == 1])[:, None, None] * 2
        for i in number
    ]
    time = np.datetime64("2020-02-01") + number.astype("timedelta64[h]")
    np.savez(folder / "fields.npz", fields=fields, time=time, lat=13.0 + 5 * (number % 2), lon=np.full(120, -59.0))
    cloudhpc.patches(folder / "fields.npz", folder / "patches.h5")
    run = tiny.train("dino", folder / "patches.h5", folder / "run").folder
    cloudhpc.cluster(folder / "patches.h5", run, folder / "model.safetensors", k=3, device="cpu")
    cloudhpc.cluster(folder / "patches.h5", run, folder / "other.safetensors", k=5, algorithm="kmeans", device="cpu")
    cloudhpc.embed(folder / "patches.h5", folder / "features.nc", model=folder / "model.safetensors", device="cpu")
    cloudhpc.label(folder / "fields.npz", folder / "model.safetensors", folder / "atlas", device="cpu")
    return folder


@pytest.fixture
def inputs(scenes):
    return scenes / "patches.h5", scenes / "model.safetensors"
