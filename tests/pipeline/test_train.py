import json

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cloudhpc
from cloudhpc.store.run import Run
from tests.pipeline.conftest import TINY


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_scaling_is_learned_for_each_platform(store, trained):
    scaling = json.loads((trained / "run.json").read_text())["scaling"]
    groups = xr.load_dataset(store).groupby("platform")
    assert set(scaling["mean"]) == {"Aqua", "Terra"}
    for platform, own in groups:
        assert_allclose(scaling["mean"][platform], np.float64(own["pixels"]).mean(axis=(0, 2, 3)))
        assert_allclose(scaling["std"][platform], np.float64(own["pixels"]).std(axis=(0, 2, 3)))


def test_a_run_can_be_lengthened_but_not_otherwise_changed(store, tmp_path):
    cloudhpc.train("ricc", store, tmp_path, steps=2, **TINY)
    cloudhpc.train("ricc", store, tmp_path, epochs=1, **TINY)
    assert metrics(tmp_path)[-1]["epoch"] == 1
    with pytest.raises(cloudhpc.CloudhpcError, match="seed was 0, now 1"):
        cloudhpc.train("ricc", store, tmp_path, epochs=1, seed=1, **TINY)
    cloudhpc.train("ricc", store, tmp_path, steps=1, seed=1, overwrite=True, **TINY)
    assert [line["step"] for line in metrics(tmp_path)] == [1]


def test_divergence_is_an_error_that_keeps_the_checkpoint(store, tmp_path):
    with pytest.raises(cloudhpc.CloudhpcError, match="diverged"):
        cloudhpc.train("ricc", store, tmp_path, steps=20, learning_rate=1e30, **TINY)
    assert all(weight.isfinite().all() for weight in Run(tmp_path).load()["weights"].values())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("widht = 8", "unknown setting 'widht'"),
        ("width = 'wide'", "setting width = 'wide'"),
        ("learning_rate = nan", "finite"),
        ("invariance_angles = 0", "above 0"),
        ("batch_size = 5000", "has only"),
        ("epochs = 1\nsteps = 1", "not both"),
        ("width: 8", r"c\.toml: is not valid TOML"),
    ],
)
def test_wrong_settings_stop_before_any_work(store, tmp_path, config, message):
    (tmp_path / "c.toml").write_text(config)
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        cloudhpc.train("ricc", store, tmp_path / "run", preset="small", config=tmp_path / "c.toml")
    assert not (tmp_path / "run").exists()
