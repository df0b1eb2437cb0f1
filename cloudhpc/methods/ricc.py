"""RICC: an autoencoder that restores every rotation of a patch to one orientation of its own choice."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cloudhpc.errors import require
from cloudhpc.methods.autoencoder import SIZE, Autoencoder, frozen
from cloudhpc.ops.restoration import MOST_ANGLES, restoration_loss, rotate
from cloudhpc.training.method import Method, TrainSettings
from cloudhpc.training.schedules import cosine

INPUT_SPREAD = 0.25  # the published inputs' deviation, which its loss weights and learning rate suit
ANGLES_PER_PASS = 4  # more are recomputed in the backward pass instead of being held in memory


@dataclass(frozen=True)
class RiccSettings(TrainSettings):
    width: int = 32
    optimizer: Literal["sgd", "adam"] = "sgd"
    angles: int = 72  # 1 gives a plain autoencoder
    invariance_angles: int | Literal["all"] = 1  # drawn anew for each patch at each step
    invariance_weight: float = 32
    restoration_weight: float = 80
    feature: Literal["decoder", "pooled"] = "decoder"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("width", "restoration_weight")
        require(1 <= self.angles <= MOST_ANGLES, f"setting angles must be from 1 to {MOST_ANGLES}")
        require(self.invariance_weight >= 0, "setting invariance_weight must not be negative")
        drawn = self.invariance_angles
        require(drawn == "all" or drawn > 0, 'setting invariance_angles must be above 0, or "all"')


class Ricc(Method):
    settings: RiccSettings
    presets: ClassVar = {
        "paper": RiccSettings(),
        "small": RiccSettings(
            steps=600, batch_size=16, learning_rate=2e-3, optimizer="adam", width=16, feature="pooled"
        ),
    }

    def __init__(self, settings: RiccSettings, patch_shape: tuple[int, int, int]) -> None:
        super().__init__(settings, patch_shape)
        self.disc = Disc(patch_shape[-1])
        self.network = Autoencoder(patch_shape[0], settings.width)
        self.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, patches: Tensor, random: torch.Generator) -> dict[str, Tensor]:
        settings, images = self.settings, self.disc(patches)
        degrees = self._other_angles(len(images), random).to(images.device, non_blocking=True)
        # Batch norm sees the upright patches together with their first rotations.
        first, rest = degrees[:ANGLES_PER_PASS], degrees[ANGLES_PER_PASS:]
        outputs = self.network(torch.cat([shrink(images), *self._turned(images, first)])).unflatten(
            0, (-1, len(images))
        )
        restored = outputs[0]
        total = _mismatch(outputs[1:], restored)
        for start in range(0, len(rest), ANGLES_PER_PASS):
            more = rest[start : start + ANGLES_PER_PASS]
            total = total + checkpoint(self._more_mismatch, images, more, restored, use_reentrant=False)
        # The published mean includes angle 0, whose term is 0.
        invariance = total / max(len(degrees), 1) * (1 - 1 / settings.angles)
        restoration, _ = restoration_loss(restored, images, settings.angles)
        loss = settings.invariance_weight * invariance + settings.restoration_weight * restoration
        return {"loss": loss, "invariance": invariance, "restoration": restoration}

    def _other_angles(self, batch: int, random: torch.Generator) -> Tensor:
        """(draws, batch) degrees: for each patch, distinct angles other than 0."""
        settings = self.settings
        shuffled = torch.rand(settings.angles - 1, batch, generator=random).argsort(dim=0) + 1
        return shuffled[: None if settings.invariance_angles == "all" else settings.invariance_angles] * (
            360 / settings.angles
        )

    def _turned(self, images: Tensor, degrees: Tensor) -> list[Tensor]:
        return [shrink(rotate(images, angles)) for angles in degrees]

    def _more_mismatch(self, images: Tensor, degrees: Tensor, restored: Tensor) -> Tensor:
        return _mismatch(
            self.network(torch.cat(self._turned(images, degrees))).unflatten(0, (-1, len(images))), restored
        )

    def make_optimizer(self) -> torch.optim.Optimizer:
        kind = torch.optim.SGD if self.settings.optimizer == "sgd" else torch.optim.Adam
        return kind(self.parameters(), self.settings.learning_rate, fused=True)

    def learning_rate(self, progress: float) -> float:
        peak = self.settings.learning_rate
        return peak if self.settings.optimizer == "sgd" else cosine(progress, peak, 0, warmup=0.05)

    def make_encoder(self) -> nn.Module:
        kind = PooledFeatures if self.settings.feature == "pooled" else DecoderFeatures
        return kind(self.disc, self.network).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def standardises_features(self) -> bool:
        return self.settings.feature == "pooled"


def _mismatch(outputs: Tensor, restored: Tensor) -> Tensor:
    """Summed over the angles of outputs(angle, batch, channel, y, x)."""
    return (outputs - restored).square().sum() / restored.numel()


def shrink(images: Tensor) -> Tensor:
    return F.avg_pool2d(images, images.shape[-1] // SIZE).contiguous(memory_format=torch.channels_last)


class Disc(nn.Module):
    """Keeps the disc that stays inside a patch at any angle, at a size that the network's divides."""

    mask: Tensor

    def __init__(self, stored_size: int) -> None:
        super().__init__()
        self.size = SIZE * min(max(stored_size // SIZE, 1), 4)
        offsets = torch.arange(self.size, device="cpu") - (self.size - 1) / 2
        # The rim fades over one pixel: a stepped one would tell the network the angle.
        inside = (self.size / 2 - torch.hypot(offsets[:, None], offsets)).clamp(0, 1)
        self.register_buffer("mask", inside * INPUT_SPREAD, persistent=False)

    def forward(self, patches: Tensor) -> Tensor:
        if patches.shape[-1] != self.size:
            patches = F.interpolate(patches, self.size, mode="bilinear", antialias=True)
        return patches * self.mask


class DecoderFeatures(nn.Module):
    """AICCA's: the activation after the third transposed convolution."""

    def __init__(self, disc: Disc, network: Autoencoder) -> None:
        super().__init__()
        stages = [frozen(stage) for stage in (*network.encoder, *network.decoder[:3])]
        self.disc, self.layers = disc, nn.Sequential(*stages[:-1], stages[-1][:2])

    def forward(self, patches: Tensor) -> Tensor:
        return self.layers(shrink(self.disc(patches))).permute(0, 2, 3, 1).flatten(1)


class PooledFeatures(nn.Module):
    """The mean and deviation over space of each encoder channel: what lies in a patch, and not where."""

    def __init__(self, disc: Disc, network: Autoencoder) -> None:
        super().__init__()
        self.disc, self.stages = disc, nn.ModuleList(map(frozen, network.encoder))

    def forward(self, patches: Tensor) -> Tensor:
        maps, statistics = shrink(self.disc(patches)), []
        for stage in self.stages:
            maps = stage(maps)
            mean = maps.mean(dim=(2, 3), keepdim=True)
            statistics += [mean.flatten(1), (maps - mean).square_().mean(dim=(2, 3)).sqrt_()]
        return torch.cat(statistics, dim=1)
