"""Seeded random shapes, scales and settings, against the float64 references."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from cloudhpc.ops import dino_loss, nearest_centroid, restoration_loss
from cloudhpc.sensors.squares import Packing, Squares
from tests.kernels import references
from tests.kernels.test_ward import assert_scipys_tree

CASES = 40


def randoms():
    return map(np.random.default_rng, range(CASES))


def size(random, most):
    """Small sizes are as likely as large ones."""
    return int(most ** random.random())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_no_centroid_is_nearer_than_the_one_chosen(metric, device):
    for random in randoms():
        dims, scale, origin = 1 + size(random, 1500), 10 ** random.uniform(-6, 6), random.choice([0, 3])
        x, centroids = (np.float32(scale * random.normal(origin, 1, (size(random, 200), dims))) for _ in range(2))
        index, distance = (one.cpu().numpy() for one in nearest_centroid(torch.tensor(x).to(device), centroids, metric))
        chosen = [
            references.two_nearest(row[None], centroids[[i]], metric)[1][0] for row, i in zip(x, index, strict=True)
        ]
        least = references.two_nearest(x, centroids, metric)[1]
        assert_allclose([distance, chosen], [least, least], rtol=3e-5, atol=1e-6 * (metric == "cosine"))


def test_dino_loss(device):
    for random in randoms():
        views, shape = random.integers(2, 6), (size(random, 12), 1 + size(random, 5000))
        student, teacher = (
            np.float32(random.uniform(-1, 1, (n, *shape))) for n in (views, random.integers(1, views + 1))
        )
        center, temperatures = np.float32(random.normal(0, 0.1, shape[1])), random.uniform(0.03, 1, 2).tolist()
        tensors = [torch.tensor(one, device=device) for one in (student, teacher, center)]
        loss, mean = dino_loss(tensors[0].requires_grad_(), *tensors[1:], *temperatures)
        found = loss.detach(), mean, torch.autograd.grad(loss, tensors[0])[0]
        for ours, expected in zip(found, references.dino(student, teacher, center, *temperatures), strict=True):
            assert_allclose(ours.cpu(), expected, rtol=1e-4, atol=1e-5)


def test_restoration_loss(device):
    for random in randoms():
        batch, channels, side, factor, angles = (size(random, most) for most in (6, 9, 24, 4, 16))
        restored, images = (random.standard_normal((batch, channels, n, n), "f4") for n in (side, side * factor))
        loss, _ = restoration_loss(*(torch.tensor(one, device=device) for one in (restored, images)), angles)
        assert_allclose(loss.item(), references.restoration(restored, images, angles)[0].mean(), rtol=1e-4)


def test_ward_on_clumps_with_copies(device):
    for random in randoms():
        rows, dims = 2 + size(random, 400), size(random, 100)
        clumps = random.normal(size=(size(random, 10), dims)) * 10 ** random.uniform(-1, 4)
        x = np.float32(random.choice(clumps, rows) + random.normal(size=(rows, dims)))
        assert_scipys_tree(random.choice(x, rows), device)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
def test_squares_anywhere_in_a_plane(dtype):
    for random in randoms():
        small, factor = size(random, 20), size(random, 5)
        side = small * factor
        plane = random.integers(0, 120, side + random.integers(0, 40, 2)).astype(dtype)
        packing = Packing(
            random.uniform(0.1, 2), random.uniform(-9, 9), 0, random.choice([100, 127]), random.choice([7, -1])
        )
        corners = random.integers(0, np.subtract(plane.shape, side - 1), (5, 2))
        values = np.ma.masked_array(
            packing.scale * (plane - packing.offset), (plane > packing.high) | (plane == packing.fill)
        )
        cut = np.ma.stack([values[row : row + side, col : col + side] for row, col in corners])
        pixels, squares = np.empty((5, 2, small, small), "f4"), Squares(corners, side)
        valid = squares.shrink(plane, packing, pixels, 1)
        assert (valid == ~np.ma.getmaskarray(cut).any(axis=(1, 2))).all()
        expected = cut.data.reshape(5, small, factor, small, factor).mean(axis=(2, 4))
        assert_allclose(pixels[valid, 1], expected[valid], rtol=1e-5, atol=1e-5)
        moments = [cut.count(axis=(1, 2)), *(one(axis=(1, 2)).filled(np.nan) for one in (cut.mean, cut.std))]
        assert_allclose(squares.moments(plane, packing), moments, rtol=1e-6, atol=1e-5)
