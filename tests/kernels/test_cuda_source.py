"""The CUDA source itself, run on the CPU under sanitizers."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from cloudhpc import _native
from tests.kernels import references

SHIM = Path(__file__).parent / "shim"
CSRC = Path(__file__).parents[2] / "csrc"


def build(csrc, sanitizer, target):
    flags = ["-std=c++20", "-O1", "-g", "-pthread", f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    subprocess.run(["g++", *flags, f"-I{csrc}", SHIM / "driver.cpp", "-o", target], check=True)
    return target


@pytest.fixture(scope="module", params=["thread", "address,undefined"])
def driver(request, tmp_path_factory):
    return build(CSRC, request.param, tmp_path_factory.mktemp("shim") / "driver")


def run(driver, arguments, *inputs):
    # Older sanitizers can't map their memory under newer kernels' address randomisation.
    command = ["setarch", "-R", driver, *map(str, arguments)]
    return subprocess.run(command, input=b"".join(a.tobytes() for a in inputs), capture_output=True, timeout=120)


def outputs(result, rows, dtype):
    """An int64 for each row, then floats."""
    assert result.returncode == 0, result.stderr.decode()
    return np.frombuffer(result.stdout, np.int64, rows), np.frombuffer(result.stdout, dtype, offset=8 * rows)


@pytest.mark.parametrize(
    ("rows", "classes", "dims", "metric", "dtype", "origin"),
    [
        (1, 1, 1, "euclidean", "float32", 0),
        (19, 11, 67, "euclidean", "float32", 1e5),
        (17, 42, 33, "cosine", "float32", 0),
        (5, 9, 3, "euclidean", "float64", 1e10),
    ],
)
def test_nearest_centroid(driver, rows, classes, dims, metric, dtype, origin):
    random = np.random.default_rng(rows)
    x, centroids = ((origin + random.normal(size=(n, dims))).astype(dtype) for n in (rows, classes))
    if metric == "cosine":
        centroids /= np.linalg.norm(centroids, axis=1, keepdims=True)
    result = run(driver, [f"nearest-{dtype}", rows, classes, dims, int(metric == "cosine")], x, centroids)
    index, distances = outputs(result, rows, dtype)
    expected_index, *expected = references.two_nearest(x, centroids, metric)
    assert_array_equal(index, expected_index)
    assert_allclose(distances.reshape(2, rows), expected, rtol=1e-5)


def test_nearest_centroid_ties_and_nan(driver):
    centroids = np.float32([[9], [9], [9], [1], [9], [3], [9], [9], [3], [1]])
    index, distances = outputs(
        run(driver, ["nearest-float32", 3, 10, 1, 0], np.float32([2, np.nan, 3]), centroids), 3, "f4"
    )
    assert_array_equal(index, [3, -1, 5])
    assert_array_equal(distances, [1, np.nan, 0, 1, np.nan, 0])


@pytest.mark.parametrize("sizes", [(1, 1, 2, 1, 1), (2, 3, 7, 2, 12), (2, 1, 19, 1, 7), (1, 2, 5, 3, 72)])
def test_restoration_loss(driver, sizes):
    batch, channels, size, factor, angles = sizes
    random = np.random.default_rng(size)
    restored, images = (random.standard_normal((batch, channels, n, n), "f4") for n in (size, size * factor))
    best, floats = outputs(run(driver, ["restoration", *sizes], restored, images), batch, "f4")
    loss, expected_best, gradient = references.restoration(restored, images, angles)
    assert_array_equal(best, expected_best)
    assert_allclose(floats[:batch], loss, rtol=1e-5)
    assert_allclose(floats[batch:], gradient.ravel(), atol=1e-4 / restored.size)


@pytest.mark.parametrize(
    ("dtype", "sizes", "tolerance"),
    [("float32", (3, 2, 1, 531), 1e-4), ("float16", (2, 2, 5, 7), 1e-3), ("bfloat16", (2, 1, 1, 33), 1e-2)],
)
def test_dino_loss(driver, dtype, sizes, tolerance):
    students, teachers, batch, width = sizes
    torch.manual_seed(0)
    student, teacher = (0.3 * torch.randn(n, batch, width, dtype=getattr(torch, dtype)) for n in sizes[:2])
    center, raw = (0.1 * torch.randn(width).numpy(), (one.view(torch.uint8).numpy() for one in (student, teacher)))
    result = run(driver, [f"dino-{dtype}", *sizes], *raw, center, np.float32(64))
    assert result.returncode == 0, result.stderr.decode()
    floats = np.frombuffer(result.stdout, "f4", teachers * batch + width)
    found = torch.frombuffer(bytearray(result.stdout[floats.nbytes :]), dtype=student.dtype)
    loss, mean, gradient = references.dino(student.double().numpy(), teacher.double().numpy(), center)
    assert_allclose(floats[:-width].sum(), loss, rtol=1e-5)
    assert_allclose(floats[-width:], mean, atol=1e-6)
    assert_allclose(found.double().reshape(students, batch, width), 64 * gradient, rtol=tolerance, atol=1e-5)


def test_the_shim_catches_a_missing_barrier(tmp_path):
    source = shutil.copytree(CSRC, tmp_path / "csrc") / "restoration_loss/cuda.cu"
    source.write_text(source.read_text().replace("__syncthreads();", ""))
    driver = build(tmp_path / "csrc", "thread", tmp_path / "driver")
    assert b"data race" in run(driver, ["restoration", 1, 1, 4, 1, 4], np.ones(32, "f4")).stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_cuda_is_compiled_in_when_nvcc_is_there():
    assert _native.cuda_archs()
