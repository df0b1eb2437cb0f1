"""What the loop and the pipeline ask of a method."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from cloudhpc.errors import require
from cloudhpc.parallel.team import Team
from cloudhpc.settings import Settings, require_seed
from cloudhpc.training.batches import Batch
from cloudhpc.training.schedules import Moment

Shape = tuple[int, int, int]
Terms = dict[str, Tensor]
USUAL_MEMORY = 16 * 10**9  # a V100's


@dataclass(frozen=True)
class TrainSettings(Settings):
    epochs: int = 100
    steps: int | None = None  # when set, it decides the length
    batch_size: int = 128  # over all ranks
    micro_batch_size: int | None = None  # the most in one pass on a device; gradients accumulate over passes
    learning_rate: float = 0.01
    seed: int = 0
    precision: Literal["auto", "fp32", "fp16", "bf16"] = "auto"
    cuda_graphs: bool = False
    resident_gib: float | None = None  # the largest shard to keep on a device; by default from its memory
    checkpoint_minutes: float = 10
    stop_on_collapse: bool = True
    tensorboard: bool = True

    # These may change when a run is resumed.
    adjustable: ClassVar = (
        *("epochs", "steps", "micro_batch_size", "precision", "cuda_graphs", "resident_gib"),
        *("checkpoint_minutes", "stop_on_collapse", "tensorboard", "feature"),
    )

    def __post_init__(self) -> None:
        self.require_positive("batch_size", "micro_batch_size", "learning_rate")
        require_seed(self.seed)
        for name in ("epochs", "steps", "resident_gib", "checkpoint_minutes"):
            require((getattr(self, name) or 0) >= 0, f"setting {name} must not be negative")


class Encoder(nn.Module):
    """From scaled patches to (batch, features). No patch affects another."""

    side: int  # of the images that the network itself sees
    unit_length = False
    weights: np.ndarray | None = None  # for features of unlike scales: the deviation that each should be given


class Method(nn.Module, ABC):
    """Networks and the loss of one step. All that it remembers is in its state_dict.

    Nothing within a step may read a value back from the device. `forward` is replayed from a CUDA graph, so
    it must take the same path at each step, and buffers must be changed in place.
    """

    presets: ClassVar[dict[str, Any]]
    encoder_prefix: ClassVar[str]  # of the weights that a model keeps
    default_k: ClassVar[int]
    untrained_feature: ClassVar[str | None] = None  # if the usual feature means nothing before training
    fewest_epochs: ClassVar = 0  # in which it can learn
    smallest_pass, usual_pass = 1, 128  # patches. The usual one fits in USUAL_MEMORY
    draws: int  # random numbers for each patch at each step

    def __init__(self, settings: Any, patch_shape: Shape, patches: int) -> None:
        super().__init__()
        self.settings, self.patch_shape = settings, patch_shape

    def largest_pass(self, device: torch.device) -> int:
        """It grows with the GPU's memory, unless batch norm would then make results depend on the GPU."""
        if device.type != "cuda" or any(isinstance(layer, _BatchNorm) for layer in self.modules()):
            return self.usual_pass
        return self.usual_pass * max(1, torch.cuda.get_device_properties(device).total_memory // USUAL_MEMORY)

    @classmethod
    @abstractmethod
    def make_encoder(cls, settings: Any, patch_shape: Shape, weights: Mapping[str, Tensor]) -> Encoder: ...

    @abstractmethod
    def forward(self, batch: Batch) -> Terms:
        """The "loss" and other terms, each a mean over the batch. Single numbers are logged."""

    @abstractmethod
    def make_optimizer(self) -> torch.optim.Optimizer: ...

    @abstractmethod
    def prepare_update(self, optimizer: torch.optim.Optimizer, moment: Moment) -> None:
        """Set the optimizer's rates and adjust the gradients, which are whole and unscaled by now."""

    def initialise(self) -> None:
        """On rank 0, once in a run's life."""

    def before_epoch(self, moment: Moment, batches: Iterator[Batch], team: Team) -> None:
        """`batches` can give this rank's patches of the coming epoch."""

    def after_update(self, terms: Terms, moment: Moment) -> Terms:
        """`terms` are means over all ranks. Returns any more to log."""
        return {}

    def synchronise(self, team: Team) -> None:
        """Give every rank the state that only some hold, before it is saved."""

    def collapse(self, metrics: Mapping[str, float], moment: Moment) -> str | None:
        """How the network has collapsed, if it has."""
        return None
