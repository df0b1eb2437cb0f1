"""Each kernel on a device, against float64 on the CPU. The sizes are odd, to reach the edge cases."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster.hierarchy import linkage
from torch import Tensor
from torch.testing import assert_close

from cloudhpc.clustering import ward
from cloudhpc.ops import dino, nearest, restoration
from cloudhpc.sensors.squares import Packing, Squares


def _random(*shape: int) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def _assert_agree(found: object, expected: object) -> None:
    assert_close(found, expected, rtol=1e-4, atol=1e-6, check_device=False, check_dtype=False)


def _assert_agree_with_gradients(found: Sequence[Tensor], expected: Sequence[Tensor], leaf: Tensor) -> None:
    _assert_agree(*([*result, *torch.autograd.grad(result[0], leaf)] for result in (found, expected)))


def nearest_centroid(device: torch.device) -> None:
    x, centroids = _random(37, 131), _random(11, 131)
    for metric in ("euclidean", "cosine"):
        expected = nearest.definition(x.double(), centroids.double(), metric)
        _assert_agree(nearest.two_nearest(x.to(device), centroids, metric), expected)


def restoration_loss(device: torch.device) -> None:
    restored, images = _random(5, 3, 9, 9).requires_grad_(), _random(5, 3, 18, 18)
    found = restoration.restoration_loss(restored.to(device), images.to(device))
    expected = restoration.definition(restored.double(), images.double())
    _assert_agree_with_gradients(found, expected, restored)


def dino_loss(device: torch.device) -> None:
    student, teacher, center = (_random(3, 5, 531).div(4).requires_grad_(), _random(2, 5, 531) / 4, _random(531) / 9)
    found = dino.dino_loss(student.to(device), teacher.to(device), center.to(device))
    _assert_agree_with_gradients(found, dino.definition(student.double(), teacher, center), student)


def ward_tree(device: torch.device) -> None:
    x = _random(101, 33)
    _assert_agree(ward(x, device), linkage(x.numpy(), "ward"))


def patch_cutter(_: torch.device) -> None:
    plane, squares = (_random(12, 18) * 1000).numpy().astype(np.int16), Squares.tiling((12, 18), 6, 6)
    pixels = np.empty((len(squares), 1, 3, 3), np.float32)
    squares.shrink(plane, Packing(0.5, 7), pixels, 0)
    expected = 0.5 * (plane.reshape(2, 3, 2, 3, 3, 2).mean(axis=(2, 5)).swapaxes(1, 2) - 7)
    _assert_agree(pixels, expected.reshape(pixels.shape))


CHECKS = {
    "nearest_centroid": nearest_centroid,
    "restoration_loss": restoration_loss,
    "dino_loss": dino_loss,
    "ward": ward_tree,
}
CPU_CHECKS = CHECKS | {"patch cutter": patch_cutter}
