import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import linkage
from scipy.stats import kruskal
from sklearn import metrics
from sklearn.datasets import make_blobs
from sklearn.neighbors import KNeighborsClassifier

import cloudhpc
from cloudhpc.analysis.pictures import Pictures
from cloudhpc.analysis.sample import Features, Sample
from cloudhpc.analysis.sweep import partitions, sweep
from cloudhpc.clustering.scores import scores
from cloudhpc.synthetic.modis import write
from tests.pipeline.conftest import SCENES, TINY
from tests.pipeline.launch import run


@pytest.mark.parametrize(("dims", "algorithm"), [(2, "ward"), (70, "ward"), (70, "kmeans")])
def test_scores_are_scikit_learns(dims, algorithm, device):
    x = (make_blobs(2200, dims, centers=5, cluster_std=4, random_state=0)[0] + 1000).astype(np.float32)
    x[:20], x[-1] = x[0], 1100  # duplicates, and a class of one
    labellings = [*partitions(torch.from_numpy(x), range(2, 8), algorithm), np.arange(len(x)) % 3 * 7 - 5]
    for some in (labellings[:-1], labellings):
        found, exact = scores(x, some, device), x.astype(float)
        assert_allclose(found.silhouette, [metrics.silhouette_score(exact, one) for one in some], atol=1e-5)
        assert_allclose(found.calinski_harabasz, [metrics.calinski_harabasz_score(exact, one) for one in some], 1e-4)
        spreads = [(pd.DataFrame(exact) - pd.DataFrame(exact).groupby(one).transform("mean")) ** 2 for one in some]
        assert_allclose(found.distortion, [spread.to_numpy().sum() for spread in spreads], 1e-5)


@pytest.mark.parametrize("k", [2, 3, 7, 12])
def test_the_planted_k_is_recommended(k):
    x = torch.from_numpy(make_blobs(600, 20, centers=k, cluster_std=2, random_state=k)[0])
    assert sweep(x, range(2, 21), "ward").recommended_k == k


def test_a_continuum_gets_the_elbow():
    x = np.random.default_rng(0).normal(size=(600, 6)) * [3, 1, 1, 1, 1, 1]
    found = sweep(torch.from_numpy(x), range(2, 21), "ward")
    assert found.silhouette.best_k == found.calinski_harabasz.best_k == 2
    assert found.recommended_k == found.distortion.best_k > 4


def test_every_part_for_a_vit(scenes, inputs, tmp_path):
    output = run(
        "cloudhpc",
        "evaluate",
        inputs[0],
        "--model",
        inputs[1],
        "--out",
        tmp_path,
        "--other",
        scenes / "other.safetensors",
    )
    assert "Recommended k: 3" in output
    parts = {path.stem: xr.load_dataset(path) for path in tmp_path.glob("*.nc")}
    assert parts.keys() == {"k", "criteria", "map", "compare", "attention", "gallery", "dendrogram", "domain"}
    assert {path.stem for path in tmp_path.glob("*.png")} == parts.keys()
    known = xr.load_dataset(scenes / "features.nc")

    places = np.column_stack([parts["map"].map_x, parts["map"].map_y])
    assert KNeighborsClassifier().fit(places[::2], known.label[::2]).score(places[1::2], known.label[1::2]) > 0.95
    assert parts["compare"].ari == pytest.approx(metrics.adjusted_rand_score(known.label, parts["compare"].other_label))
    assert parts["compare"].shared.shape == (3, 5)
    assert_allclose(parts["dendrogram"].height, linkage(known.features, "ward")[-2:, 2], rtol=1e-4)
    first = known.drop_dims("feature").to_dataframe().query("label == 1")
    typical = first.nsmallest(8, "distance").index
    assert parts["gallery"].patch[0].values.tolist() == [*typical, *first.drop(typical).nsmallest(4, "margin").index]

    found = parts["criteria"].to_dataframe().set_index("measure")
    assert found.value["silhouette on the features"] == pytest.approx(
        metrics.silhouette_score(known.features, known.label), abs=1e-4
    )
    assert found.chance["labels kept at a random angle"] == pytest.approx(1 / 3, abs=0.05)
    assert found.drop("labels kept at a random angle").chance.abs().max() < 0.15
    # The kinds differ in brightness, which survives all three disturbances.
    assert found.value.filter(regex="AMI|ARI|kept").min() > 0.9


def test_attention_is_the_class_tokens(inputs, tmp_path):
    data = cloudhpc.evaluate(*inputs, tmp_path, only="attention", device="cpu")["attention"].data
    source, tokens = Features(*inputs, None, "cpu"), []
    layer = source.embedder.encoder.network.blocks[-1].attn
    layer.qkv.register_forward_hook(lambda _, __, output: tokens.append(output[0].view(17, 3, 2, 8)))
    source.of(data.patch.values[:1])
    weights = (torch.einsum("hd,thd->ht", tokens[0][0, 0], tokens[0][:, 1]) / 8**0.5).softmax(dim=1)
    assert_allclose(data.attention[0], weights[:, 1:].view(2, 4, 4), atol=1e-6)


def test_the_disturbances_show_a_model_that_sees_texture(tmp_path):
    """Stripes of one brightness, down or across."""
    random = np.random.default_rng(0)
    stripes = np.sin(np.arange(32) * 2 * np.pi / 5) + random.normal(0, 0.05, (80, 32, 32))
    np.save(tmp_path / "stripes.npy", np.concatenate([stripes[:40], stripes[40:].swapaxes(1, 2)]))
    store, model = tmp_path / "p.h5", tmp_path / "m.safetensors"
    cloudhpc.patches(tmp_path / "stripes.npy", store)
    cloudhpc.train("ricc", store, tmp_path / "run", preset="small", steps=0, width=2, batch_size=8)
    cloudhpc.cluster(store, tmp_path / "run", model, k=2)
    found = cloudhpc.evaluate(store, model, tmp_path / "e", only=["criteria"])["criteria"].data.to_dataframe()
    found = found.set_index("measure").value
    assert found["AMI with scrambled patches"] < 0.2
    assert 0.3 < found["labels kept at a random angle"] < 0.75
    assert found["ARI between clusterings of random halves"] == 1


def test_physical_properties(tmp_path):
    store, model = tmp_path / "p.h5", tmp_path / "m.safetensors"
    for scene in SCENES[:3]:
        write(scene, tmp_path / "granules")
    cloudhpc.patches(tmp_path / "granules", store)
    cloudhpc.cluster(store, cloudhpc.train("ricc", store, tmp_path / "run", steps=0, **TINY), model, k=3)
    known = xr.load_dataset(cloudhpc.embed(store, tmp_path / "f.nc", model=model)).drop_dims("feature").to_dataframe()
    parts = cloudhpc.evaluate(store, model, tmp_path / "e", only=["criteria", "isccp"])
    assert_allclose(parts["isccp"].data.class_ctp, known.groupby("label").ctp_mean.mean(), 1e-5)
    statistic = kruskal(*(own for _, own in known.groupby("label").cot_mean)).statistic
    assert parts["criteria"].data.value[0] == pytest.approx(statistic / (len(known) - 1), 1e-5)
    assert parts["criteria"].data.chance[0] == pytest.approx(2 / (len(known) - 1), abs=0.05)


def test_stored_features_are_the_computed_ones(scenes, inputs):
    computed, stored = (Sample(Features(*inputs, path, "cpu"), 50, 1, None) for path in (None, scenes / "features.nc"))
    assert_array_equal(computed.features, stored.features)
    assert len(np.unique(stored.indices)) == 50
    with pytest.raises(cloudhpc.CloudhpcError, match=r"features\.nc: was not made by"):
        Features(inputs[0], scenes / "other.safetensors", scenes / "features.nc", "cpu")
    assert Pictures(stored.source.store, 1).of(np.arange(3), 16).mean(axis=(1, 2, 3)).argmax() == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"only": ["tsne"]}, "no part 'tsne'"),
        ({"only": ["isccp"]}, "needs cloud top pressures"),
        ({"only": ["compare"]}, "needs --other"),
        ({"k_range": (2, 200)}, "below the number of patches"),
        ({"k_range": (1, 5)}, "range of k"),
        ({"channel": 2}, "channel must be from 0 to 1"),
        ({"max_patches": 10**7}, "max_patches must be"),
    ],
)
def test_wrong_settings(inputs, tmp_path, settings, message):
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        cloudhpc.evaluate(*inputs, tmp_path / "out", **settings)
    assert not any(tmp_path.iterdir())
