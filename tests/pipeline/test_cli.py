import sys

import pandas as pd
import pytest

from benchmarks import plain_label
from benchmarks.labelling import require_same_answer
from cloudhpc.store.model import Model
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
