"""RICC: an autoencoder that restores every rotation of a patch to one orientation of its own choice."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cloudhpc.errors import require
from cloudhpc.methods.autoencoder import Autoencoder, Disc, shrink
from cloudhpc.methods.ricc_features import DecoderFeatures, PooledFeatures
from cloudhpc.ops.restoration import MOST_ANGLES, restoration_loss, rotate
from cloudhpc.training.method import Method, TrainSettings
from cloudhpc.training.schedules import cosine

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
            steps=1200, batch_size=32, learning_rate=3e-3, optimizer="adam", width=8, feature="pooled"
        ),
    }

    def __init__(self, settings: RiccSettings, patch_shape: tuple[int, int, int]) -> None:
        super().__init__(settings, patch_shape)
        self.disc = Disc(patch_shape[-1])
        self.network = Autoencoder(patch_shape[0], settings.width)
        self.network.to(memory_format=torch.channels_last)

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
        return kind(self.disc, self.network).to(memory_format=torch.channels_last)

    def feature_weights(self) -> np.ndarray | None:
        return PooledFeatures.weights(self.settings.width) if self.settings.feature == "pooled" else None


def _mismatch(outputs: Tensor, restored: Tensor) -> Tensor:
    """Summed over the angles of outputs(angle, batch, channel, y, x)."""
    return (outputs - restored).square().sum() / restored.numel()
