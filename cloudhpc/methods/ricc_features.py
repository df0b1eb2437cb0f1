"""The two features of a RICC autoencoder that can be clustered."""

from functools import cached_property
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cloudhpc.methods.autoencoder import SIZE, Autoencoder, Disc, frozen, shrink
from cloudhpc.ops.convolution import PackedConvolutions, can_pack
from cloudhpc.training.method import Encoder

POOLED_STAGES = 4  # the fifth is 2 x 2, too small to have a texture
WINDOW_RADIUS = 0.85  # of the disc's, whose rim would pass brightness off as contrast
LEAST_CONTRAST = 1e-4  # keeps the logarithm of a flat map above rounding noise


class DecoderFeatures(Encoder):
    """AICCA's: the activation after the third transposed convolution."""

    side = SIZE

    def __init__(self, disc: Disc, network: Autoencoder) -> None:
        super().__init__()
        stages = [frozen(stage) for stage in (*network.encoder, *network.decoder[:3])]
        self.disc, self.layers = disc, nn.Sequential(*chain(*stages[:-1]), *stages[-1][:2])

    def forward(self, patches: Tensor) -> Tensor:
        images = shrink(self.disc(patches))
        if images.is_cpu and images.dtype == torch.float32 and self.packed:
            return self.packed(images).flatten(1)
        return self.layers(images).permute(0, 2, 3, 1).flatten(1)

    @cached_property
    def packed(self) -> PackedConvolutions | None:
        return PackedConvolutions(list(self.layers), SIZE) if can_pack(list(self.layers)) else None


class PooledFeatures(Encoder):
    """Each encoder channel's mean, contrast and roughness: what lies in a patch, and not where."""

    side = SIZE

    def __init__(self, disc: Disc, network: Autoencoder) -> None:
        super().__init__()
        self.disc, self.stages = disc, nn.ModuleList(map(frozen, network.encoder[:POOLED_STAGES]))
        # Every stage counts the same. The deep ones have most of the channels, and the least texture.
        counts = 3 * np.array(network.widths[:POOLED_STAGES])
        self.weights = np.repeat(counts**-0.5, counts)

    def forward(self, patches: Tensor) -> Tensor:
        maps, statistics = shrink(self.disc(patches)), []
        for stage in self.stages:
            maps = stage(maps)
            window = _window(maps.shape[-1], maps.device)
            mean = (maps * window).sum(dim=(2, 3), keepdim=True)
            statistics.append(mean.flatten(1))
            for smooth in (mean, F.avg_pool2d(maps, 3, 1, padding=1, count_include_pad=False)):
                deviation = (maps - smooth).square_().mul_(window).sum(dim=(2, 3)).sqrt_()
                statistics.append(deviation.add_(LEAST_CONTRAST).log_())
        return torch.cat(statistics, dim=1)


def _window(size: int, device: torch.device) -> Tensor:
    """Round, with a soft edge, and summing to 1."""
    offsets = (torch.arange(size, device=device) * 2 + 1 - size) / (size * WINDOW_RADIUS)
    window = (1 - torch.hypot(offsets[:, None], offsets) ** 4).clamp(min=0).square()
    return window / window.sum()
