"""A stack of trained 3 x 3 convolutions with leaky ReLUs, repacked for the CPU kernel."""

from collections.abc import Sequence
from itertools import batched

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cloudhpc import _native
from cloudhpc.ops.dispatch import capsules

PANEL, BATCH_MULTIPLE, OUTPUT_MULTIPLE, TILE = 16, 8, 32, 4  # as in csrc/convolution/kernel.h
# Winograd's weights: three taps as a polynomial at 0, 1, -1, 2, -2 and infinity, each with its scale.
TO_POINTS = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
Convolution = nn.Conv2d | nn.ConvTranspose2d


def can_pack(layers: Sequence[nn.Module]) -> bool:
    return all(layer.out_channels % OUTPUT_MULTIPLE == 0 for layer in layers if isinstance(layer, Convolution))


class PackedConvolutions:
    """Gives what the layers do to (batch, channel, side, side), to rounding, as (batch, y, x, channel).

    The layers alternate between a convolution and its leaky ReLU. Each is padded by 1, and keeps, halves or
    doubles the side.
    """

    def __init__(self, layers: Sequence[nn.Module], side: int) -> None:
        self.steps: list[tuple[Tensor, Tensor, int, float]] = []
        for layer, activation in batched(layers, 2):
            assert isinstance(layer, Convolution)
            assert isinstance(activation, nn.LeakyReLU)
            assert layer.bias is not None
            taps, stride = layer.weight.permute(2, 3, *((0, 1) if layer.transposed else (1, 0))), layer.stride[0]
            side = side * stride if layer.transposed else side // stride
            # The transforms cost more than they save on a few input channels.
            if stride == 1 and side % TILE == 0 and layer.in_channels % OUTPUT_MULTIPLE == 0:
                points = torch.tensor(TO_POINTS) / 24
                taps = torch.kron(points, points) @ taps.reshape(9, -1)
            weights = taps.reshape(-1, layer.in_channels, layer.out_channels // PANEL, PANEL).transpose(1, 2)
            self.steps.append((weights.contiguous(), layer.bias.detach(), side, activation.negative_slope))

    def __call__(self, images: Tensor) -> Tensor:
        maps = F.pad(images.permute(2, 3, 0, 1), (0, 0, 0, -len(images) % BATCH_MULTIPLE)).contiguous()
        for weights, bias, side, slope in self.steps:
            before, maps = maps, maps.new_empty(side, side, maps.shape[2], len(bias))
            _native.convolution(*capsules(before, weights, bias, maps), slope=slope)  # type: ignore[misc]
        return maps[:, :, : len(images)].permute(2, 0, 1, 3)
