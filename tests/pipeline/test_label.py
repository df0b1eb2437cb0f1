import random
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from filelock import FileLock
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import cdist

import cloudhpc
from cloudhpc.pipeline.embedder import Embedder
from cloudhpc.store.model import Model
from tests.pipeline.conftest import SCENES, TINY
from tests.pipeline.launch import run
from tests.sensors import reference


def assert_same_atlas(found, expected):
    for table in ("", "_clear"):
        tables = (
            pd.read_parquet(atlas / table).sort_values(["time", "col"], ignore_index=True)
            for atlas in (found, expected)
        )
        assert_frame_equal(*tables, check_exact=True)


def test_rows_are_the_stores_patches_with_their_nearest_centroid(store, model, rows):
    data, loaded = xr.load_dataset(store), Model.load(model)
    for name in rows.columns.drop(["label", "distance", "margin"]):
        assert_array_equal(rows[name], data[name], err_msg=name)
    embedder = Embedder(loaded.recipe, loaded.weights, torch.device("cpu"))
    features = torch.cat(list(embedder.features([(data["pixels"].values, data["platform"].values)]))).numpy()
    distances = cdist((features - loaded.feature_mean) / loaded.feature_scale, loaded.centroids)
    nearest, second = np.sort(distances)[:, :2].T
    assert_array_equal(rows["label"], distances.argmin(axis=1) + 1)
    assert_allclose(rows[["distance", "margin"]].T, [nearest, second - nearest], atol=1e-4)


def test_clear_patches_and_every_granules_fate_are_recorded(archive, atlas):
    clear, ledger = pd.read_parquet(atlas / "_clear"), pd.read_parquet(atlas / "_granules")
    assert len(clear) > 0
    for scene in SCENES:
        _, _, expected = reference.read(*(next(archive.rglob(scene.file_name(p))) for p in ("021KM", "06_L2")))
        own = clear[clear["granule"] == scene.file_name("021KM")]
        assert list(zip(own["row"], own["col"], strict=True)) == expected
    assert clear[["time", "lat", "lon"]].notna().all(axis=None)
    assert ledger["reason"].fillna("").tolist() == ["", "", "", "night", "", "land", "", ""]
    assert ledger["clear"].sum() == len(clear)


@pytest.mark.parametrize(("ranks", "variables"), [(None, {}), (2, {}), (3, {"MPIR_CVAR_NOLOCAL": "1"})])
def test_the_atlas_is_the_same_for_any_ranks(archive, model, atlas, rows, tmp_path, ranks, variables):
    output = run("cloudhpc-label", archive, "--model", model, "--out", tmp_path, ranks=ranks, **variables)
    assert f"ranks: {ranks or 1}," in output
    assert output.count("labelled: 6\n  skipped: 2 (1 night, 1 land)") == 1
    assert_frame_equal(pd.read_parquet(tmp_path), rows, check_exact=True)
    assert_same_atlas(tmp_path, atlas)


def test_bad_granules_fail_alone_and_a_rerun_does_only_them(archive, own_archive, model, atlas, tmp_path):
    damaged, lost = (
        next(own_archive.rglob(name)) for name in (SCENES[0].file_name("021KM"), SCENES[1].file_name("06_L2"))
    )
    damaged.write_bytes(damaged.read_bytes()[:100_000])
    lost.unlink()
    output = run("cloudhpc-label", own_archive, "--model", model, "--out", tmp_path / "atlas", ranks=2, status=1)
    assert f"{damaged}: is truncated" in output
    assert "has no MYD06_L2 or MYD35_L2 partner" in output
    assert "Traceback" not in output
    summary = cloudhpc.label(archive, model, tmp_path / "atlas")
    assert (summary.earlier, summary.used, summary.exit_status) == (6, 2, 0)
    assert_same_atlas(tmp_path / "atlas", atlas)


KILLED_AT_A_RENAME = """
import os, pathlib, sys
import cloudhpc
from cloudhpc.store import journal

journal.LONGEST_WAIT = 0
replace, left = pathlib.Path.replace, iter(range(int(sys.argv[1]), -1, -1))
pathlib.Path.replace = lambda *paths: replace(*paths) if next(left) else os._exit(9)
cloudhpc.label(*sys.argv[2:])
"""


@pytest.mark.parametrize("renames", [7, 9])  # the manifest, then three for each commit
def test_a_kill_inside_a_commit_loses_and_repeats_nothing(archive, model, atlas, tmp_path, renames):
    run(sys.executable, "-c", KILLED_AT_A_RENAME, renames, archive, model, tmp_path, status=9)
    assert pd.read_parquet(tmp_path)["granule"].nunique() == 2
    assert cloudhpc.label(archive, model, tmp_path).earlier == 2
    assert_same_atlas(tmp_path, atlas)


def test_rows_from_another_model_are_refused(archive, store, trained, atlas, tmp_path):
    cloudhpc.cluster(store, trained, tmp_path / "other", k=4, feature="decoder")
    out = shutil.copytree(atlas, tmp_path / "atlas")
    output = run("cloudhpc-label", archive, "--model", tmp_path / "other", "--out", out, ranks=2, status=2)
    assert output.count("holds other work (model was") == 1
    assert_same_atlas(out, atlas)
    summary = cloudhpc.label(f"{archive}/MOD*", tmp_path / "other", out, overwrite=True)
    assert len(pd.read_parquet(out)) == summary.patches


def test_a_platform_without_scaling(archive, tmp_path):
    store, folder, model = tmp_path / "p.h5", tmp_path / "run", tmp_path / "m"
    cloudhpc.patches(f"{archive}/MOD*", store)
    cloudhpc.cluster(store, cloudhpc.train("ricc", store, folder, steps=1, **TINY), model, k=2)
    with pytest.raises(cloudhpc.CloudhpcError, match="no channel scaling for Aqua, only for Terra"):
        cloudhpc.label(f"{archive}/MYD*", model, tmp_path / "atlas")
    summary = cloudhpc.label(archive, model, tmp_path / "atlas")
    assert (len(summary.failed), summary.exit_status) == (4, 1)
    assert set(pd.read_parquet(tmp_path / "atlas")["platform"]) == {"Terra"}


def test_a_folder_of_other_files_is_left_alone(archive, model, tmp_path):
    (tmp_path / "part-00000000.parquet").write_text("precious")
    with pytest.raises(cloudhpc.CloudhpcError, match="already holds other files"):
        cloudhpc.label(archive, model, tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_two_jobs_cannot_write_one_atlas(archive, model, tmp_path):
    with FileLock(tmp_path / "_lock"):
        assert "another job" in run("cloudhpc-label", archive, "--model", model, "--out", tmp_path, status=2)


@pytest.mark.usefixtures("read_in_process")
@pytest.mark.parametrize("seed", range(4))
def test_any_interruptions_and_order_of_inputs_give_one_atlas(archive, model, rows, tmp_path, monkeypatch, seed):
    chance, rename = random.Random(seed), Path.replace

    def dying(path, target):
        if chance.random() < 0.2:
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr("cloudhpc.store.journal.LONGEST_WAIT", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        for _ in range(4):
            with suppress(KeyboardInterrupt):
                cloudhpc.label([f"{archive}/**/*.0{hour}00.*" for hour in chance.sample(range(8), 3)], model, tmp_path)
    cloudhpc.label(archive, model, tmp_path)
    found = pd.read_parquet(tmp_path).sort_values(["time", "col"], ignore_index=True)
    pd.testing.assert_frame_equal(found, rows, check_exact=True)
