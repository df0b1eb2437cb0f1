"""RICC: an autoencoder that restores every rotation of a patch to one orientation of its own choice."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from cloudhpc.errors import require
from cloudhpc.methods.autoencoder import Autoencoder, Disc, shrink
from cloudhpc.methods.ricc_features import DecoderFeatures, PooledFeatures
from cloudhpc.ops.restoration import MOST_ANGLES, restoration_loss, rotate
from cloudhpc.training import fused
from cloudhpc.training.batches import Batch
from cloudhpc.training.method import Encoder, Method, Shape, Terms, TrainSettings
from cloudhpc.training.schedules import Moment, cosine

ANGLES_PER_PASS = 4  # more are recomputed in the backward pass instead of being held in memory
recomputed = partial(checkpoint, use_reentrant=False, preserve_rng_state=False)  # a graph can't read that state


@dataclass(frozen=True)
class RiccSettings(TrainSettings):
    width: int = 32
    optimizer: Literal["sgd", "adam"] = "sgd"
    max_gradient_norm: float = 1.0
    angles: int = 72  # 1 gives a plain autoencoder
    invariance_angles: int | Literal["all"] = 1  # drawn anew for each patch at each step
    invariance_weight: float = 32
    restoration_weight: float = 80
    feature: Literal["decoder", "pooled"] = "decoder"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("width", "max_gradient_norm", "restoration_weight")
        require(1 <= self.angles <= MOST_ANGLES, f"setting angles must be from 1 to {MOST_ANGLES}")
        require(self.invariance_weight >= 0, "setting invariance_weight must not be negative")
        drawn = self.invariance_angles
        require(drawn == "all" or drawn > 0, 'setting invariance_angles must be above 0, or "all"')


class Ricc(Method):
    settings: RiccSettings
    encoder_prefix: ClassVar = "network."
    default_k: ClassVar = 42
    presets: ClassVar = {
        "paper": RiccSettings(),
        "small": RiccSettings(
            steps=1200, batch_size=32, learning_rate=3e-3, optimizer="adam", width=8, feature="pooled"
        ),
    }

    def __init__(self, settings: RiccSettings, patch_shape: Shape, patches: int) -> None:
        super().__init__(settings, patch_shape, patches)
        self.draws = settings.angles - 1
        self.disc = Disc(patch_shape[-1])
        self.network = Autoencoder(patch_shape[0], settings.width)
        self.network.to(memory_format=torch.channels_last)

    @classmethod
    def make_encoder(cls, settings: RiccSettings, patch_shape: Shape, weights: Mapping[str, Tensor]) -> Encoder:
        with torch.device("meta"):
            network = Autoencoder(patch_shape[0], settings.width)
        network.load_state_dict(weights, assign=True)
        kind = PooledFeatures if settings.feature == "pooled" else DecoderFeatures
        return kind(Disc(patch_shape[-1]), network).to(memory_format=torch.channels_last)

    def forward(self, batch: Batch) -> Terms:
        settings, images, degrees = self.settings, self.disc(batch.patches), self._other_angles(batch.noise)
        # Batch norm sees the upright patches together with their first rotations.
        first, rest = degrees[:ANGLES_PER_PASS], degrees[ANGLES_PER_PASS:]
        outputs = self.network(torch.cat([shrink(images), *self._turned(images, first)])).unflatten(
            0, (-1, len(images))
        )
        restored = outputs[0]
        total = _mismatch(outputs[1:], restored)
        for start in range(0, len(rest), ANGLES_PER_PASS):
            more = rest[start : start + ANGLES_PER_PASS]
            total = total + recomputed(self._more_mismatch, images, more, restored)
        # The published mean includes angle 0, whose term is 0.
        invariance = total / max(len(degrees), 1) * (1 - 1 / settings.angles)
        restoration, _ = restoration_loss(restored, images, settings.angles)
        loss = settings.invariance_weight * invariance + settings.restoration_weight * restoration
        return {"loss": loss, "invariance": invariance, "restoration": restoration}

    def _other_angles(self, noise: Tensor) -> Tensor:
        """(draws, batch) degrees: for each patch, distinct angles other than 0."""
        drawn, shuffled = self.settings.invariance_angles, noise.T.argsort(dim=0) + 1
        return shuffled[: None if drawn == "all" else drawn] * (360 / self.settings.angles)

    def _turned(self, images: Tensor, degrees: Tensor) -> list[Tensor]:
        return [shrink(rotate(images, angles)) for angles in degrees]

    def _more_mismatch(self, images: Tensor, degrees: Tensor, restored: Tensor) -> Tensor:
        return _mismatch(
            self.network(torch.cat(self._turned(images, degrees))).unflatten(0, (-1, len(images))), restored
        )

    def make_optimizer(self) -> torch.optim.Optimizer:
        return (fused.sgd if self.settings.optimizer == "sgd" else fused.adamw)([{"params": [*self.parameters()]}])

    def prepare_update(self, optimizer: torch.optim.Optimizer, moment: Moment) -> None:
        peak, steady = self.settings.learning_rate, self.settings.optimizer == "sgd"
        optimizer.param_groups[0]["lr"] = peak if steady else cosine(moment.progress, peak, 0, warmup=0.05)
        nn.utils.clip_grad_norm_(self.parameters(), self.settings.max_gradient_norm)


def _mismatch(outputs: Tensor, restored: Tensor) -> Tensor:
    """Summed over the angles of outputs(angle, batch, channel, y, x)."""
    return (outputs.float() - restored).square().sum() / restored.numel()
