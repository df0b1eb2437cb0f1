"""Every method on every sensor, through to labels and features."""

from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import cloudhpc
from cloudhpc.methods import METHODS
from cloudhpc.synthetic import goes
from tests.pipeline.launch import run
from tests.training.tiny import train


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("goes")
    for day in range(4):
        goes.write(goes.Scene(datetime(2020, 2, 1 + day, 15), day, old=day < 2, seed=day), folder)
    return folder


@pytest.fixture(scope="module")
def arrays(tmp_path_factory):
    path = tmp_path_factory.mktemp("arrays") / "fields.npy"
    np.save(path, np.random.default_rng(0).normal(size=(20, 4, 21, 21)))
    return path


def chain(inputs, method, folder, **rules):
    cloudhpc.patches(inputs, folder / "p.h5", **rules)
    trained = train(method, folder / "p.h5", folder / "run", steps=4)
    model = cloudhpc.cluster(folder / "p.h5", trained.folder, folder / "model", k=3)
    assert cloudhpc.label(inputs, folder / "model", folder / "atlas").exit_status == 0
    return model, pd.read_parquet(folder / "atlas")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("inputs", ["archive", "scenes", "arrays"])
def test_from_files_to_labels_and_features(request, tmp_path, inputs, method):
    model, rows = chain(request.getfixturevalue(inputs), method, tmp_path)
    assert model.provenance["algorithm"] == ("prototypes" if method == "deepcluster" else "ward")
    assert set(rows["label"]) <= {1, 2, 3}
    data = xr.load_dataset(cloudhpc.embed(tmp_path / "p.h5", tmp_path / "f.nc", model=tmp_path / "model"))
    assert set(data["label"].values) == {1, 2, 3}
    assert_array_equal(data["label"], cdist(data["features"], model.centroids).argmin(axis=1) + 1)
    xr.testing.assert_equal(
        data[["time", "lat", "granule"]], xr.load_dataset(tmp_path / "p.h5")[["time", "lat", "granule"]]
    )
    if inputs != "scenes":  # whose crops aren't its tiles
        assert_array_equal(rows["label"], data["label"])


def test_the_real_brightness_temperatures(real_data, tmp_path):
    model, rows = chain(real_data / "goes", "dino", tmp_path, variable="CMI", size=64, crops=59)
    store = xr.load_dataset(tmp_path / "p.h5")
    assert (store.sizes["patch"], store["pixels"].units) == (60, "K")
    assert 190 < store["pixels"].min() < store["pixels"].max() < 305
    assert model.recipe.source["rules"]["pixel_km"] == 2
    assert len(rows) > 150
    assert set(rows["label"]) == {1, 2, 3}


def test_goes_from_the_command_line(scenes, tmp_path):
    store, folder, model = tmp_path / "p.h5", tmp_path / "run", tmp_path / "model"
    run("cloudhpc", "patches", scenes, "--out", store, "--size", 64, "--crops", 3, "--site", 10, -50)
    train("dino", store, folder, steps=2)
    assert "has 7 classes" in run(
        "cloudhpc", "cluster", store, "--run", folder, "--algorithm", "kmeans", "--out", model
    )
    run("cloudhpc-label", scenes, "--model", model, "--out", tmp_path / "atlas", "--region", 2, 6, -45, -38, ranks=2)
    rows = pd.read_parquet(tmp_path / "atlas")
    assert rows["lat"].between(2, 6).all()
    assert rows["granule"].nunique() == 4
    run("cloudhpc", "embed", store, "--run", folder, "--out", tmp_path / "f.nc")
    data = xr.load_dataset(tmp_path / "f.nc")
    assert_allclose(np.linalg.norm(data["features"], axis=1), np.ones(16), rtol=1e-5)
    assert_allclose(data["lat"][data["at_site"] == 1], [10] * 4, atol=0.03)
    with pytest.raises(cloudhpc.CloudhpcError, match="be set, not size"):
        cloudhpc.label(scenes, model, tmp_path / "other", size=128)
    with pytest.raises(cloudhpc.CloudhpcError, match="also an input"):
        cloudhpc.embed(store, store, run=folder, overwrite=True)
