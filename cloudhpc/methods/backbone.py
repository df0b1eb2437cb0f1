"""timm networks for DINO and DeepCluster, and the settings that the two share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cloudhpc.errors import CloudhpcError, require
from cloudhpc.methods import views, vit
from cloudhpc.training.batches import Batch
from cloudhpc.training.method import Encoder, Shape, TrainSettings
from cloudhpc.training.schedules import Moment, cosine

WEIGHT_FILES = (".safetensors", ".pt", ".pth", ".bin")
REFERENCE_BATCH = 256
LARGEST_IMAGE, MOST_BLOCKS = 4096, 256
LOADING_OPTIONS = ("pretrained", "checkpoint", "cache_dir")


@dataclass(frozen=True)
class ViewSettings(TrainSettings):
    epochs: int = 800
    batch_size: int = 256
    backbone: str = ""  # a timm name
    backbone_options: dict[str, Any] = field(default_factory=dict)
    init: str | None = None  # a timm name, which replaces the two above, or a file of weights for them
    init_rate: float = 0.1  # with init: the backbone's learning rate over the head's
    image_size: int | None = None  # patches are resized to this; by default they stay as stored
    view_fraction: float = 0.75
    rotate: bool = False
    warmup_epochs: float = 10
    final_learning_rate: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("image_size")
        require((self.image_size or 0) <= LARGEST_IMAGE, f"setting image_size must be at most {LARGEST_IMAGE}")
        require(0 < self.view_fraction <= 1, "setting view_fraction must be above 0 and at most 1")
        for name, value in self.backbone_options.items():
            # A model's header has these too, and must not make timm open other files.
            require(not name.startswith(LOADING_OPTIONS), f"backbone_options can't have {name}; use the setting init")
            require(name != "depth" or value in range(MOST_BLOCKS + 1), f"a backbone's depth is at most {MOST_BLOCKS}")
        for name in ("init_rate", "warmup_epochs", "final_learning_rate"):
            require(getattr(self, name) >= 0, f"setting {name} must not be negative")

    @property
    def init_is_file(self) -> bool:
        return (self.init or "").endswith(WEIGHT_FILES)

    def sizes(self, patch_shape: Shape) -> tuple[int, int]:
        """Of a patch and of a view, as the network sees them."""
        size = self.image_size or patch_shape[-1]
        return size, max(1, round(size * self.view_fraction))

    def learning_rate_at(self, moment: Moment) -> float:
        peak = self.learning_rate * self.batch_size / REFERENCE_BATCH
        return cosine(moment.progress, peak, min(peak, self.final_learning_rate), moment.warmup(self.warmup_epochs))

    def two_views(self, batch: Batch) -> list[Tensor]:
        """They use the first VIEWS x DRAWS of each patch's noise."""
        size, view_size = self.sizes(batch.patches.shape[1:])  # type: ignore[arg-type]
        patches, noises = views.resized(batch.patches, size), batch.noise.split(views.DRAWS, dim=1)
        return [views.view(patches, view_size, noise, self.rotate) for noise in noises[: views.VIEWS]]


def create(settings: ViewSettings, patch_shape: Shape, **options: Any) -> nn.Module:
    """From images of any size to (batch, num_features)."""
    import timm

    name = settings.backbone
    if settings.init and not settings.init_is_file:
        name = settings.init.removeprefix("timm/")
    else:
        options = settings.backbone_options | options
    require(timm.is_model(name), f"timm has no model {name!r}, and it is not a file of {', '.join(WEIGHT_FILES)}")
    if timm.models.is_model_in_modules(name, ["vision_transformer", "deit"]):
        view_size = settings.sizes(patch_shape)[1]
        options |= {"img_size": max(view_size, 32), "dynamic_img_size": True, "dynamic_img_pad": True}
    try:
        network = timm.create_model(name, in_chans=patch_shape[0], num_classes=0, **options)
    except Exception as error:  # timm, its hub and its loaders each have errors of their own
        cause = " ".join(str(error).split())[:300]
        raise CloudhpcError(f"can't build {name} from {settings.init or 'its options'}: {cause}") from None
    vit.trim(network)
    return network.to(memory_format=torch.channels_last)


def width_of(network: Any) -> int:
    return network.head_hidden_size


def parameter_groups(settings: ViewSettings, backbone: nn.Module, head: Iterable[Tensor]) -> list[dict[str, Any]]:
    """Each has its `rate`, as a share of the schedule's, and whether it `decays`: biases and norms don't."""
    parts: list[tuple[list[Any], float]] = [
        (list(head), 1.0),
        (list(backbone.parameters()), settings.init_rate if settings.init else 1.0),
    ]
    groups: list[dict[str, Any]] = [
        {"params": [weight for weight in weights if (weight.ndim > 1) == decays], "rate": rate, "decays": decays}
        for weights, rate in parts
        for decays in (True, False)
    ]
    return [group for group in groups if group["params"]]


class WholePatch(Encoder):
    """The whole patch, at the scale of the training views. Features are compared by their angle."""

    unit_length = True

    def __init__(self, network: nn.Module, side: int) -> None:
        super().__init__()
        self.network, self.side = network.eval(), side

    def forward(self, patches: Tensor) -> Tensor:
        return F.normalize(self.network(views.resized(patches, self.side)), dim=1)
