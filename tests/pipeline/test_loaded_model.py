from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cloudhpc
from cloudhpc import CloudhpcError
from cloudhpc.synthetic import goes
from tests.pipeline.conftest import TINY


def test_granules_give_the_atlass_rows(archive, model, rows):
    loaded = cloudhpc.load_model(model)
    assert (loaded.classes, loaded.sensor, loaded.platforms) == (4, "modis", ["Aqua", "Terra"])
    pd.testing.assert_frame_equal(loaded.label(archive), rows, check_exact=True)
    assert len(loaded.label(f"{archive}/**/*.0000.*", stride=64)) > 2 * (rows["time"].dt.hour == 0).sum()
    assert list(loaded.label(f"{archive}/**/*.0300.*")) == list(rows)  # night


def test_a_bad_granule_raises(archive, model):
    with pytest.raises(CloudhpcError, match="has no MOD06_L2 or MOD35_L2 partner"):
        cloudhpc.load_model(model).label(f"{archive}/MOD021KM")


def test_a_stores_patches_and_whole_scenes_give_the_atlass_labels(store, model, rows):
    loaded, terra = cloudhpc.load_model(model), (rows["platform"] == "Terra").to_numpy()
    pixels = xr.load_dataset(store)["pixels"][terra]
    found = loaded.label_array(pixels, platform="Terra")
    assert_array_equal(found[["label", "distance"]], rows[["label", "distance"]][terra])
    scene = np.ma.masked_array(np.concatenate(pixels.values[:3].repeat(2, axis=2).repeat(2, axis=3), axis=2))
    scene[0, 5, 130] = np.ma.masked
    tiles = loaded.label_array(scene, platform="Terra")
    assert tiles["col"].tolist() == [0, 256]
    assert_allclose(tiles["distance"], found["distance"][[0, 2]], rtol=1e-4)
    assert loaded.label_array(np.full((6, 64, 64), np.nan), platform="Aqua").empty


@pytest.mark.parametrize(
    ("shape", "platform", "message"),
    [
        ((6, 64, 64), None, "platform='Aqua' or 'Terra'"),
        ((5, 64, 64), "Aqua", "has 5 channels where 6"),
        ((6, 100, 100), "Aqua", "smaller than a patch of 128"),
        ((64, 64), "Aqua", "scene, channel, y, x"),
    ],
)
def test_wrong_arrays(model, shape, platform, message):
    with pytest.raises(CloudhpcError, match=message):
        cloudhpc.load_model(model).label_array(np.ones(shape), platform=platform)


def test_a_goes_model(archive, tmp_path):
    scene = goes.Scene(datetime(2020, 2, 2, 15), organisation=3)
    path, store = goes.write(scene, tmp_path / "in"), tmp_path / "p.h5"
    cloudhpc.patches(path, store, size=64, crops=30, max_optical_depth=5)
    cloudhpc.cluster(store, cloudhpc.train("ricc", store, tmp_path / "run", steps=0, **TINY), tmp_path / "model", k=3)
    loaded = cloudhpc.load_model(tmp_path / "model")
    tile = loaded.label(path).iloc[7]
    image = xr.load_dataset(path)["COD"].fillna(0).values[tile.row : tile.row + 64, tile.col : tile.col + 64]
    assert_allclose(loaded.label_array(image)["distance"], tile.distance, rtol=1e-5)
    assert image.max() > 5  # so it was capped, and not in place

    finer = goes.write(replace(scene, pixel_km=2), tmp_path / "finer")
    other = path.with_name(path.name.replace("CODF", "CPSF"))
    other.symlink_to(path)
    for inputs, rules, message in [
        (archive, {}, "the model is for the goes sensor"),
        (finer, {}, "has 2 km pixels, not 4 km"),
        (other, {}, "the model is for COD files"),
        (path, {"variable": "DQF"}, "not variable"),
    ]:
        with pytest.raises(CloudhpcError, match=message):
            loaded.label(inputs, **rules)


def test_each_scene_has_its_platform_and_doubtful_values_are_noticed(store, model, rows, caplog):
    loaded, data = cloudhpc.load_model(model), xr.load_dataset(store)
    tensor = torch.tensor(data["pixels"].values, requires_grad=True)
    assert_array_equal(loaded.label_array(tensor, platform=data["platform"])["distance"], rows["distance"])
    assert not caplog.text
    loaded.label_array(data["pixels"][:3].where(data["x"] > 3, -999), platform="Terra")
    assert "3 of 3 patches lie over 10 deviations" in caplog.text
    with pytest.raises(CloudhpcError, match="channels in the order"):
        loaded.label_array(data["pixels"][:, ::-1], platform="Terra")
    with pytest.raises(CloudhpcError, match="inputs are paths of files or folders, not DataArray"):
        loaded.label(data["pixels"])


def test_a_home_folder_and_numpys_numbers(archive, trained, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert cloudhpc.patches(archive, "~/p.h5", sample=np.int64(30), seed=np.int32(1)).patches == 30
    cloudhpc.cluster("~/p.h5", trained, out=Path("~/model"), k=np.int8(3), algorithm="kmeans")
    assert cloudhpc.load_model("~/model").classes == 3
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
