import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from cloudhpc.ops import nearest, nearest_centroid
from tests.kernels import references

both = pytest.mark.parametrize("function", [nearest.two_nearest, nearest.definition])
metrics = pytest.mark.parametrize("metric", ["euclidean", "cosine"])


def solve(function, x, centroids, metric, device):
    results = function(torch.as_tensor(x, device=device), torch.as_tensor(centroids, device=device), metric)
    return [result.cpu().numpy() for result in results]


@both
@metrics
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("sizes", [(1, 1, 2), (7, 3, 5), (203, 42, 129), (97, 17, 1025), (13, 7, 16384), (50, 300, 3)])
def test_agrees_with_float64(function, metric, dtype, sizes, device):
    rows, classes, dims = sizes
    random = np.random.default_rng(dims)
    x, centroids = random.standard_normal((rows, dims), dtype), random.standard_normal((classes, dims), dtype)
    index, *distances = solve(function, x, centroids, metric, device)
    expected_index, *expected = references.two_nearest(x, centroids, metric)
    assert_array_equal(index, expected_index)
    assert_allclose(distances, expected, rtol=2e-5 if dtype == "float32" else 1e-10, atol=1e-7)


@both
@pytest.mark.parametrize(("dtype", "origin"), [("float32", 1e6), ("float64", 1e13)])
def test_far_from_the_origin_on_both_sides(function, dtype, origin, device):
    random = np.random.default_rng(0)
    x, centroids = (
        (random.normal(size=(n, 64)) + random.choice([-origin, origin], (n, 1))).astype(dtype) for n in (300, 20)
    )
    index, distance, _ = solve(function, x, centroids, "euclidean", device)
    expected_index, expected, _ = references.two_nearest(x, centroids, "euclidean")
    assert_array_equal(index, expected_index)
    assert_allclose(distance, expected, rtol=1e-5)


@both
@metrics
def test_a_row_without_a_distance_gets_no_class(function, metric, device):
    x = np.float32([[1, 0], [np.nan, 1], [0, np.inf], [0, 0], [0, 2]])
    index, distance, _ = solve(function, x, np.eye(2, dtype="f4"), metric, device)
    assert_array_equal(index, [0, -1, -1, -1 if metric == "cosine" else 0, 1])
    assert_array_equal(np.isnan(distance), index < 0)


@both
def test_the_lower_index_wins_a_tie(function, device):
    centroids = np.float32([[5]] * 20 + [[1], [3]] * 10)
    index, distance, runner_up = solve(function, np.float32([[2], [3]]), centroids, "euclidean", device)
    assert (index.tolist(), distance.tolist(), runner_up.tolist()) == ([20, 21], [1, 0], [1, 0])


def test_a_row_is_the_same_in_any_batch(device):
    x, centroids = torch.randn(200, 777, device=device), torch.randn(42, 777, device=device)
    assert torch.equal(nearest_centroid(x, centroids)[1][101:108], nearest_centroid(x[101:108], centroids)[1])


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda x: x.astype(">f4"),
        lambda x: x.astype("i8"),
        lambda x: x.astype("f2"),
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: torch.tensor(x, dtype=torch.bfloat16),
        lambda x: torch.tensor(x, requires_grad=True),
    ],
)
def test_any_layout_in_and_the_same_kind_out(disguise):
    x = disguise(np.float32([[0, 0], [3, 4], [10, 9]]))
    index, distance = nearest_centroid(x, [[0, 0], [10, 10]])
    assert type(index) is type(distance) is type(x)
    assert (index.tolist(), distance.tolist()) == ([0, 0, 1], [0, 5, 1])


def test_no_rows():
    index, distance = nearest_centroid(np.empty((0, 3)), np.ones((2, 3)))
    assert index.shape == distance.shape == (0,)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cupy_on_its_own_stream():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(100_000, dtype="f4")[:, None].repeat(64, axis=1)
        index, _ = nearest_centroid(x, x[::-25_000])
        assert isinstance(index, cupy.ndarray)
        assert index[[0, -1]].tolist() == [3, 0]


@pytest.mark.parametrize(
    ("x", "centroids", "metric", "message"),
    [
        (np.ones(3), np.ones((2, 3)), "euclidean", "rows, dims"),
        (np.ones((4, 3)), np.ones((2, 4)), "euclidean", "rows, dims"),
        (np.ones((4, 3)), np.ones((0, 3)), "euclidean", "above 0"),
        (np.ones((4, 3)), np.full((2, 3), np.nan), "euclidean", "finite"),
        (np.ones((4, 3)), np.zeros((2, 3)), "cosine", "zeros"),
        (np.ones((4, 3)), np.ones((2, 3)), "manhattan", "metric"),
    ],
)
def test_bad_arguments(x, centroids, metric, message):
    with pytest.raises(ValueError, match=message):
        nearest_centroid(x, centroids, metric)
