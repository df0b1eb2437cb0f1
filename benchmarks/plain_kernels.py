"""Two of the kernels, as one would write them for speed in plain PyTorch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.plain_training import rotation_grids

NEAREST_SHAPES = [(20_000, 2048, 42), (100_000, 384, 7), (100_000, 128, 42), (2000, 16_384, 42)]


def nearest(x: Tensor, centroids: Tensor) -> Tensor:
    return torch.addmm(centroids.square().sum(1), x, centroids.T, alpha=-2).argmin(1)


def restoration(angles: int, side: int, device: torch.device) -> Callable[[Tensor, Tensor], Tensor]:
    grids = rotation_grids(angles, side, device)

    def loss(restored: Tensor, images: Tensor) -> Tensor:
        factor = side // restored.shape[-1]
        turned = F.grid_sample(images.flatten(0, 1).expand(angles, -1, -1, -1), grids, align_corners=False)
        turned = (F.avg_pool2d(turned, factor) if factor > 1 else turned).view(angles, *restored.shape)
        best = (restored.detach() - turned).square().mean(dim=(2, 3, 4)).argmin(dim=0)
        return (restored - turned[best, torch.arange(len(best), device=best.device)]).square().mean()

    return loss
