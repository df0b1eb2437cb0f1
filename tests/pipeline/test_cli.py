import sys

import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from benchmarks import plain_label
from benchmarks.labelling import require_same_answer
from cloudhpc.selftest.demo import ARCHIVE, with_planted_regimes
from cloudhpc.store.model import Model
from cloudhpc.synthetic.clouds import REGIMES
from tests.pipeline.launch import run


def test_the_paper_preset_from_granules_to_atlas(archive, tmp_path):
    store, folder, model, atlas = (tmp_path / name for name in ("p.h5", "run", "m.safetensors", "atlas"))
    run("cloudhpc", "patches", archive, "--out", store)
    run("cloudhpc", "train", "ricc", store, "--out", folder, "--steps", 80, "--batch-size", 4)
    run("cloudhpc", "cluster", store, "--run", folder, "-k", 42, "--out", model)
    run("cloudhpc-label", archive, "--model", model, "--out", atlas, ranks=2)
    assert Model.load(model).centroids.shape == (42, 16384)
    assert set(pd.read_parquet(atlas)["label"]) == set(range(1, 43))
    require_same_answer(pd.read_parquet(atlas), plain_label.label(archive, model))


def test_the_demo_recovers_its_regimes(tmp_path):
    output = run("cloudhpc", "demo", "--out", tmp_path)
    assert "simulated, not satellite observations" in output
    assert "ranks: 2" in output
    rows = with_planted_regimes(pd.read_parquet(tmp_path / "atlas"), ARCHIVE["held-out"])
    assert adjusted_rand_score(rows["regime"], rows["label"]) >= 0.8
    cells = rows[rows["regime"].isin([i for i, regime in enumerate(REGIMES) if "cells" in regime.name])]
    assert cells["regime"].nunique() == 2
    assert adjusted_rand_score(cells["regime"], cells["label"]) >= 0.8
    assert rows["lon"].min() < -179
    assert rows["lon"].max() > 179
    assert all(min(Image.open(tmp_path / name).size) > 500 for name in ("granule.png", "classes.png"))


def test_help_needs_no_heavy_import():
    output = run(sys.executable, "-X", "importtime", "-m", "cloudhpc", "label", "--help")
    assert "--model" in output
    assert not {line.rpartition("|")[2].strip() for line in output.splitlines()} & {"torch", "numpy"}


def test_training_and_kernels_need_no_file_readers_or_mpi():
    code = "import sys, cloudhpc.ops, cloudhpc.clustering; cloudhpc.train; print(*sys.modules)"
    assert not set(run(sys.executable, "-c", code).split()) & {"pyhdf", "netCDF4", "mpi4py", "isal"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["patches", "nowhere"], "Error: nowhere: no such file or folder\n"),
        (["label", ".", "--model", "none.safetensors"], "Error: none.safetensors: no such file\n"),
    ],
)
def test_errors_are_one_line_with_status_2(tmp_path, words, message):
    assert run("cloudhpc", *words, "--out", tmp_path / "out", status=2) == message
    assert not any(tmp_path.iterdir())


def test_doctor_under_mpi():
    assert run("cloudhpc", "doctor", ranks=2).count("2 ranks on 1 nodes") == 1
