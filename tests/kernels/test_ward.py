import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster import hierarchy as scipy_hierarchy
from sklearn.metrics import adjusted_rand_score

from cloudhpc.clustering import cut_tree, hierarchy, ward

CASES = {
    "two rows": lambda r: r.normal(size=(2, 3)),
    "noise, over several blocks and slices": lambda r: r.standard_normal((2100, 1100), "f4"),
    "one feature": lambda r: r.normal(size=(500, 1)),
    "duplicates": lambda r: r.permutation(r.standard_normal((20, 50), "f4").repeat(30, axis=0)),
    "all equal": lambda r: np.ones((300, 7)),
    "integer lattice": lambda r: r.integers(0, 6, (900, 3)),
    "inexact grid": lambda r: np.mgrid[:30, :30].reshape(2, -1).T * 0.1,
    "evenly spaced line": lambda r: np.arange(700.0)[:, None],
    "all equally far": lambda r: np.eye(120),
    "bits": lambda r: r.integers(0, 2, (800, 12)).astype(bool),
    "far from the origin": lambda r: r.normal(size=(400, 5)) + 1e9,
    "tight groups far apart": lambda r: (r.normal(size=(400, 9)) + 1e5 * r.integers(0, 3, (400, 1))).astype("f4"),
    "twenty orders of magnitude": lambda r: 1.3 ** np.arange(180.0)[:, None],
    "tiny": lambda r: r.standard_normal((200, 4), "f4") * np.float32(1e-25),
    "huge": lambda r: r.standard_normal((200, 4), "f4") * np.float32(1e25),
}


def assert_scipys_tree(x, device):
    """Up to 8 features take a path of their own, so they are also tried with zeros beside them."""
    for points in [x, np.pad(x, ((0, 0), (0, 8)))][: 1 + (x.shape[1] <= 8)]:
        found = ward(torch.as_tensor(points, device=device))
        expected = scipy_hierarchy.linkage(np.float64(points), "ward")
        assert_array_equal(found[:, [0, 1, 3]], expected[:, [0, 1, 3]])
        assert_allclose(found[:, 2], expected[:, 2], rtol=1e-10)


@pytest.mark.parametrize("case", CASES)
def test_gives_scipys_tree(case, device):
    assert_scipys_tree(CASES[case](np.random.default_rng(0)), device)


def test_gives_scipys_tree_on_many_small_tied_sets(device, monkeypatch):
    monkeypatch.setattr(hierarchy, "BLOCK_ROWS", 13)
    for seed in range(150):
        random = np.random.default_rng(seed)
        shape = random.integers(3, 80), random.integers(1, 5)
        assert_scipys_tree(random.integers(0, random.integers(2, 7), shape) * random.choice([1, 0.1, 1 / 3]), device)


def test_is_exact_under_the_callers_low_precision(device):
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device.type, torch.bfloat16):
            assert_scipys_tree(np.random.default_rng(0).standard_normal((600, 256), "f4"), device)
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("k", [1, 2, 42, 200])
def test_one_tree_serves_every_k(k):
    tree = ward(np.random.default_rng(0).normal(size=(200, 4)))
    members = cut_tree(tree, k)
    assert set(members) == set(range(k))
    assert adjusted_rand_score(members, scipy_hierarchy.cut_tree(tree, k).ravel()) == 1


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones(5), "rows, features"),
        (np.ones((1, 5)), "at least 2"),
        (np.array([[1], [np.nan]]), "finite"),
        (np.array([[1], [-np.inf]]), "finite"),
        (np.ones((hierarchy.MOST_ROWS + 1, 1)), "at most"),
    ],
)
def test_bad_input(x, message):
    with pytest.raises(ValueError, match=message):
        ward(x)
