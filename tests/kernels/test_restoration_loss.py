import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from cloudhpc.ops import restoration, restoration_loss
from tests.kernels import references

both = pytest.mark.parametrize("function", [restoration_loss, restoration.definition])


@both
@pytest.mark.parametrize(
    "sizes",
    [(1, 1, 2, 1, 1), (3, 6, 32, 2, 72), (5, 3, 9, 3, 12), (19, 1, 7, 1, 7), (2, 21, 6, 4, 10), (4, 2, 33, 1, 4)],
)
def test_agrees_with_float64(function, sizes, device):
    batch, channels, size, factor, angles = sizes
    random = np.random.default_rng(size)
    restored, images = (random.standard_normal((batch, channels, n, n), "f4") for n in (size, size * factor))
    leaf = torch.tensor(restored, device=device, requires_grad=True)
    loss, degrees = function(leaf, torch.tensor(images, device=device), angles)
    (3 * loss).backward()
    losses, best, gradient = references.restoration(restored, images, angles)
    assert_allclose(loss.item(), losses.mean(), rtol=1e-5)
    assert_allclose(degrees.cpu(), best * 360 / angles, rtol=1e-6)
    assert_allclose(leaf.grad.cpu(), 3 * gradient, atol=3e-4 / restored.size)


@both
def test_angles_are_counter_clockwise(function, device):
    images = torch.randn(4, 2, 8, 8, device=device)
    restored = torch.stack([image.rot90(turns, (1, 2)) for turns, image in enumerate(images)])
    loss, degrees = function(restored, images)
    assert degrees.tolist() == [0, 90, 180, 270]
    assert loss < 1e-10


@both
@pytest.mark.parametrize("spoiled", [0, 1])
def test_nan_reaches_the_loss(function, spoiled, device):
    pair = [torch.randn(2, 1, 8, 8, device=device) for _ in range(2)]
    pair[spoiled][1, 0, 0, 0] = torch.nan
    assert function(*pair)[0].isnan()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_and_layouts(dtype, device):
    restored = torch.randn(3, 4, 8, 8, device=device).to(dtype, memory_format=torch.channels_last).requires_grad_()
    images = torch.randn(3, 4, 16, 32, device=device)[..., ::2]
    loss, _ = restoration_loss(restored, images)
    loss.backward()
    losses, _, gradient = references.restoration(restored.detach().double().cpu().numpy(), images.cpu().numpy(), 72)
    assert_allclose(loss.item(), losses.mean(), rtol=1e-5)
    assert_allclose(restored.grad.double().cpu(), gradient, rtol=1e-2, atol=1e-6)


def test_images_that_want_a_gradient_get_one():
    restored, images = (torch.randn(1, 1, 4, 4, requires_grad=True), torch.randn(1, 1, 4, 4, requires_grad=True))
    restoration_loss(restored, images, angles=1)[0].backward()
    assert_allclose(images.grad, -restored.grad, atol=1e-6)


@pytest.mark.parametrize(
    ("restored", "images", "angles", "message"),
    [
        ((2, 1, 8, 8), (3, 1, 8, 8), 4, "one batch"),
        ((2, 8, 8), (2, 8, 8), 4, "one batch"),
        ((2, 1, 8, 8), (2, 1, 12, 12), 4, "whole number"),
        ((2, 1, 8, 4), (2, 1, 8, 4), 4, "square"),
        ((0, 1, 8, 8), (0, 1, 8, 8), 4, "empty"),
        ((2, 1, 8, 8), (2, 1, 8, 8), 0, "angles"),
    ],
)
def test_bad_arguments(restored, images, angles, message):
    with pytest.raises(ValueError, match=message):
        restoration_loss(torch.ones(restored), torch.ones(images), angles)
