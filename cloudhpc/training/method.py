"""What the loop and the pipeline ask of a method."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from cloudhpc.errors import require
from cloudhpc.settings import Settings


@dataclass(frozen=True)
class TrainSettings(Settings):
    epochs: int = 100
    steps: int | None = None  # when set, it decides the length
    batch_size: int = 128
    learning_rate: float = 0.01
    max_gradient_norm: float = 1.0
    seed: int = 0
    checkpoint_minutes: float = 10

    def __post_init__(self) -> None:
        self.require_positive("batch_size", "learning_rate", "max_gradient_norm")
        for name in ("epochs", "steps", "seed", "checkpoint_minutes"):
            require((getattr(self, name) or 0) >= 0, f"setting {name} must not be negative")


class Method(nn.Module, ABC):
    """Its inputs are (batch, channel, y, x) as stored, scaled to mean 0 and deviation 1."""

    presets: ClassVar[dict[str, Any]]

    def __init__(self, settings: Any, patch_shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.settings = settings

    @abstractmethod
    def forward(self, patches: Tensor, random: torch.Generator) -> dict[str, Tensor]:
        """One step's "loss", and its parts to log. `random` is on the CPU and seeded by the step."""

    @abstractmethod
    def make_optimizer(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def learning_rate(self, progress: float) -> float:
        """`progress` runs from 0 to 1 over the whole training."""

    @abstractmethod
    def make_encoder(self) -> nn.Module:
        """A frozen module from patches to (batch, features), in which no patch affects another."""

    def feature_weights(self) -> np.ndarray | None:
        """For features of unlike scales: the deviation that clustering should give each."""
        return None
