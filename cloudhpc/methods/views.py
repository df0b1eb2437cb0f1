"""Random views of a patch, made on its own device."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

VIEWS = 2
DRAWS = 3  # for each view: down, across and the angle


def resized(patches: Tensor, size: int) -> Tensor:
    side = patches.shape[-1]
    if side % size:
        return F.interpolate(patches, size, mode="bilinear", antialias=True)
    return patches if side == size else F.avg_pool2d(patches, side // size)


def view(patches: Tensor, size: int, noise: Tensor, rotate: bool) -> Tensor:
    """A square of `size` pixels from each patch. noise is (patch, DRAWS)."""
    side, device = patches.shape[-1], patches.device
    corners = (noise[:, :2] * (side - size + 1)).long().clamp_(max=side - size)
    if not rotate:
        windows = patches.unfold(2, size, 1).unfold(3, size, 1)
        return windows[torch.arange(len(patches), device=device), :, corners[:, 0], corners[:, 1]]
    angle = noise[:, 2, None, None] * (2 * math.pi)
    x = torch.arange(size, device=device) - (size - 1) / 2
    y = x[:, None]
    offsets = torch.stack([angle.cos() * x - angle.sin() * y, angle.sin() * x + angle.cos() * y], dim=-1)
    grid = (offsets + corners.flip(1)[:, None, None] + size / 2) * (2 / side) - 1
    # A turned square's corners can leave the patch. Mirrored cloud doesn't give the angle away, as a blank would.
    return F.grid_sample(patches, grid, padding_mode="reflection", align_corners=False)
