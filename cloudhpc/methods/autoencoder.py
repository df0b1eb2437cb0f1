"""RICC's autoencoder (Kurihana et al.) and its input. At width 32 it has the published sizes."""

import copy
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

SIZE = 32
SLOPE = 0.3
INPUT_SPREAD = 0.25  # the published inputs' deviation, which its loss weights and learning rate suit


def _conv(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1)


def _leaky() -> nn.Module:
    return nn.LeakyReLU(SLOPE, inplace=True)


def _stem(inputs: int, c: int) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, c), _leaky(), _conv(c, c), _leaky(), _conv(c, c), _leaky())


def _down(inputs: int, c: int) -> nn.Sequential:
    return nn.Sequential(_conv(inputs, c, 2), nn.BatchNorm2d(c), _leaky(), _conv(c, c), _leaky(), _conv(c, c), _leaky())


def _up(inputs: int, c: int) -> nn.Sequential:
    double = nn.ConvTranspose2d(inputs, c, 3, stride=2, padding=1, output_padding=1)
    return nn.Sequential(double, _leaky(), _conv(c, c), _leaky(), _conv(c, c), nn.BatchNorm2d(c), _leaky())


class Autoencoder(nn.Module):
    """(batch, channels, 32, 32) to (batch, 16 x width, 2, 2) and back."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.widths = widths = [width * 2**level for level in range(5)]
        self.encoder = nn.Sequential(_stem(channels, width), *(_down(a, b) for a, b in pairwise(widths)))
        self.decoder = nn.Sequential(*(_up(a, b) for a, b in pairwise(reversed(widths))))
        self.output = nn.Sequential(_conv(width, channels), _leaky())

    def forward(self, images: Tensor) -> Tensor:
        return self.output(self.decoder(self.encoder(images)))


def shrink(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, images.shape[-1] // SIZE).contiguous(memory_format=torch.channels_last)


class Disc(nn.Module):
    """Keeps the disc that stays inside a patch at any angle, at a size that the network's divides."""

    mask: Tensor

    def __init__(self, stored_size: int) -> None:
        super().__init__()
        self.size = SIZE * min(max(stored_size // SIZE, 1), 4)
        offsets = torch.arange(self.size) - (self.size - 1) / 2
        # The rim fades over one pixel: a stepped one would tell the network the angle.
        inside = (self.size / 2 - torch.hypot(offsets[:, None], offsets)).clamp(0, 1)
        self.register_buffer("mask", inside * INPUT_SPREAD, persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        if patches.shape[-1] != self.size:
            patches = F.interpolate(patches, self.size, mode="bilinear", antialias=True)
        return patches * self.mask


def frozen(stage: nn.Module) -> nn.Sequential:
    """A copy for inference, with each batch norm folded into the convolution before it."""
    layers: list[nn.Module] = []
    for layer in copy.deepcopy(stage).eval().children():
        if isinstance(layer, nn.BatchNorm2d):
            layers[-1] = fuse_conv_bn_eval(layers[-1], layer)  # type: ignore[type-var]
        else:
            layers.append(layer)
    return nn.Sequential(*layers).requires_grad_(False)
