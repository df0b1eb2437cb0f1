import json
import shutil

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file
from scipy.cluster.hierarchy import fcluster, linkage

import cloudhpc
from cloudhpc.pipeline import cluster as stage
from cloudhpc.pipeline.embedder import Embedder
from cloudhpc.store.model import Model
from cloudhpc.store.patches import PatchStore
from tests.pipeline.conftest import TINY


@pytest.mark.parametrize("feature", ["decoder", "pooled"])
def test_centroids_are_the_means_of_scipys_classes_high_cloud_first(store, trained, tmp_path, feature):
    model, patches = cloudhpc.cluster(store, trained, tmp_path / "m", k=5, feature=feature), PatchStore(store)
    batches = Embedder(model.recipe, model.weights, torch.device("cpu")).features(
        [(patches.pixels[:], patches.platforms)]
    )
    features = (torch.cat(list(batches)).numpy() - model.feature_mean) / model.feature_scale
    members = fcluster(linkage(np.float64(features), "ward"), 5, "maxclust")
    order = sorted(range(1, 6), key=lambda one: patches.column("ctp_mean")[members == one].mean())
    assert_allclose(model.centroids, [features[members == one].mean(axis=0) for one in order], atol=1e-5)
    assert_array_equal(model.class_sizes, np.bincount(members)[order])


def test_another_k_reuses_the_tree(store, trained, model, tmp_path, monkeypatch):
    monkeypatch.delattr(stage, "ward")
    other = cloudhpc.cluster(store, trained, tmp_path / "m", k=7)
    assert len(other.centroids) == 7
    assert_array_equal(other.linkage, Model.load(model).linkage)


def test_a_large_store_is_sampled_and_says_so(store, trained, tmp_path, caplog):
    assert cloudhpc.cluster(store, trained, tmp_path / "m", k=3, max_patches=30).class_sizes.sum() == 30
    assert "random sample of 30 of the" in caplog.text


def test_a_different_model_is_not_replaced(store, trained, model, tmp_path):
    out = shutil.copy(model, tmp_path)
    assert cloudhpc.cluster(store, trained, out, k=4).digest == Model.load(model).digest
    with pytest.raises(cloudhpc.CloudhpcError, match="k was 4, now 5"):
        cloudhpc.cluster(store, trained, out, k=5)
    assert len(cloudhpc.cluster(store, trained, out, k=5, overwrite=True).centroids) == 5


@pytest.mark.parametrize(("options", "message"), [({"k": 5000}, "k must be"), ({"feature": "x"}, "setting feature")])
def test_wrong_settings(store, trained, tmp_path, options, message):
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        cloudhpc.cluster(store, trained, tmp_path / "m", **options)


def test_more_classes_than_distinct_patches(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(2).repeat(10 * 32 * 32).reshape(20, 32, 32))
    cloudhpc.patches(tmp_path / "a.npy", tmp_path / "p.h5")
    cloudhpc.train("ricc", tmp_path / "p.h5", tmp_path / "run", steps=2, **TINY)
    with pytest.raises(cloudhpc.CloudhpcError, match="only 2 distinct"):
        cloudhpc.cluster(tmp_path / "p.h5", tmp_path / "run", tmp_path / "m", k=3)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda data: data[:-9], "cut short"), (lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged")],
)
def test_a_damaged_model(model, tmp_path, spoil, message):
    (tmp_path / "m").write_bytes(spoil(model.read_bytes()))
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        Model.load(tmp_path / "m")


def test_a_model_from_a_newer_format(model, tmp_path):
    with safe_open(model, "numpy") as file:
        header = json.loads(file.metadata()["cloudhpc"]) | {"format_version": 99}
    save_file(load_file(model), tmp_path / "m", {"cloudhpc": json.dumps(header)})
    with pytest.raises(cloudhpc.CloudhpcError, match="newer cloudhpc"):
        Model.load(tmp_path / "m")
