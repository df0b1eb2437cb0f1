"""restoration_loss: how well a restoration matches its image, at the best of all rotations."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from cloudhpc import _native
from cloudhpc.ops.dispatch import capsules, has_kernels, stream_of

MOST_ANGLES = 3600


def restoration_loss(restored: Tensor, images: Tensor, angles: int = 72) -> tuple[Tensor, Tensor]:
    """The batch's mean of  min over R of mean((restored - R(image))^2),  and each image's best angle.

    restored is (batch, channel, size, size). The images may be a whole number of times larger: they
    are rotated, then area-averaged. R takes `angles` equal steps around the circle, with bilinear
    interpolation and zeros outside the square. Angles are degrees counter-clockwise, row 0 on top.
    """
    shapes = f"{tuple(restored.shape)} and {tuple(images.shape)}"
    if restored.ndim != 4 or images.ndim != 4 or restored.shape[:2] != images.shape[:2]:
        raise ValueError(f"restored and images must be (batch, channel, y, x) of one batch; got {shapes}")
    size, side = restored.shape[2], images.shape[2]
    if not (restored.numel() and images.numel()):
        raise ValueError(f"restored and images must not be empty; got {shapes}")
    if restored.shape[3] != size or images.shape[3] != side or side % size:
        raise ValueError(f"both must be square, and the images a whole number of times larger; got {shapes}")
    if not 1 <= angles <= MOST_ANGLES:
        raise ValueError(f"angles must be from 1 to {MOST_ANGLES}, not {angles}")
    if restored.device != images.device:
        raise ValueError(f"restored is on {restored.device} but the images are on {images.device}")

    dtype = torch.float64 if torch.float64 in (restored.dtype, images.dtype) else torch.float32
    restored, images = restored.to(dtype), images.to(dtype)
    # The kernel works in float32 and gives no gradient to the images.
    if dtype == torch.float64 or images.requires_grad or not has_kernels(restored.device):
        return definition(restored, images, angles)
    loss, best = _Fused.apply(restored, images, angles)
    return loss, best * (360 / angles)


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    """Turn each square image counter-clockwise about its centre, by its own angle."""
    radians = (degrees.to(images) * (math.pi / 180))[:, None, None]
    side = images.shape[-1]
    x = (torch.arange(side, dtype=images.dtype, device=images.device) * 2 + 1) / side - 1
    y = x[:, None]
    grid = torch.stack([radians.cos() * x - radians.sin() * y, radians.sin() * x + radians.cos() * y], dim=-1)
    return F.grid_sample(images, grid, mode="bilinear", padding_mode="zeros", align_corners=False)


def definition(restored: Tensor, images: Tensor, angles: int = 72) -> tuple[Tensor, Tensor]:
    def errors(degrees: Tensor) -> Tensor:
        targets = F.avg_pool2d(rotate(images, degrees), images.shape[-1] // restored.shape[-1])
        return (restored - targets).square().mean(dim=(1, 2, 3))

    steps = torch.arange(angles, dtype=images.dtype, device=images.device) * (360 / angles)
    with torch.no_grad():
        best = steps[torch.stack([errors(step.expand(len(images))) for step in steps]).argmin(dim=0)]
    return errors(best).mean(), best.float()


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, restored: Tensor, images: Tensor, angles: int) -> tuple[Tensor, Tensor]:
        restored, images, batch = restored.detach().contiguous(), images.contiguous(), len(restored)
        errors, losses = restored.new_empty(batch, angles), restored.new_empty(batch)
        best, gradient = restored.new_empty(batch, dtype=torch.int64), torch.empty_like(restored)
        arrays = capsules(restored, images, errors, losses, best, gradient)
        _native.restoration_loss(*arrays, stream=stream_of(restored))  # type: ignore[misc]
        ctx.save_for_backward(gradient)
        ctx.mark_non_differentiable(best)
        return losses.mean(), best

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0] * grad_loss, None, None
