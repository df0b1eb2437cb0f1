"""DeepCluster-v2 (Caron et al.): k-means on the latest embeddings gives each epoch's classes to learn."""

import math
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cloudhpc.clustering.lloyd import kmeans, renumbered
from cloudhpc.errors import require
from cloudhpc.methods import backbone, pretrained, views
from cloudhpc.parallel.team import Team
from cloudhpc.training import fused
from cloudhpc.training.batches import Batch
from cloudhpc.training.method import Encoder, Method, Shape, Terms
from cloudhpc.training.schedules import Moment

FRESH_STARTS = 3  # of k-means, beside the one from the last prototypes


@dataclass(frozen=True)
class DeepClusterSettings(backbone.ViewSettings):
    backbone: str = "resnet50"
    learning_rate: float = 0.3  # for a batch of 256
    final_learning_rate: float = 3e-4
    optimizer: Literal["larc", "adamw"] = "larc"
    classes: int = 7
    head_width: int = 2048
    embedding: int = 128
    temperature: float = 0.1
    kmeans_rounds: int = 10
    weight_decay: float = 1e-6
    trust: float = 0.001
    feature: Literal["projector", "backbone"] = "projector"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("head_width", "embedding", "temperature", "kmeans_rounds", "trust")
        require(self.classes > 1, "setting classes must be 2 or more")
        require(self.weight_decay >= 0, "setting weight_decay must not be negative")
        require((self.micro_batch_size or 3) >= 3, "setting micro_batch_size must be 3 or more, for batch norm")


def _network(settings: DeepClusterSettings, patch_shape: Shape) -> nn.Sequential:
    body, width = backbone.create(settings, patch_shape), settings.head_width
    hidden = nn.Linear(backbone.width_of(body), width, bias=False)  # batch norm would remove a bias
    projector = nn.Sequential(hidden, nn.BatchNorm1d(width), nn.ReLU(), nn.Linear(width, settings.embedding))
    return nn.Sequential(OrderedDict(backbone=body, projector=projector))


class DeepCluster(Method):
    settings: DeepClusterSettings
    bank: Tensor  # each patch's latest embedding
    labels: Tensor
    prototypes: Tensor
    moved: Tensor  # the share of patches that changed class at the last k-means
    renewed: Tensor  # the rows of the bank that this rank has written since the ranks last shared them
    encoder_prefix: ClassVar = "network."
    default_k: ClassVar = 7
    untrained_feature: ClassVar = "backbone"
    fewest_epochs: ClassVar = 2  # the first learns the classes of an untrained network
    smallest_pass, usual_pass = 2, 64
    draws = views.VIEWS * views.DRAWS
    presets: ClassVar = {
        "paper": DeepClusterSettings(),
        "small": DeepClusterSettings(
            steps=400,
            batch_size=32,
            optimizer="adamw",
            learning_rate=8e-3,
            final_learning_rate=1e-6,
            backbone="resnet10t",
            backbone_options={"stem_width": 16, "channels": [16, 32, 64, 128]},
            image_size=64,
            head_width=256,
            embedding=32,
        ),
    }

    def __init__(self, settings: DeepClusterSettings, patch_shape: Shape, patches: int) -> None:
        super().__init__(settings, patch_shape, patches)
        require(settings.classes <= patches, f"classes is {settings.classes}, but there are only {patches} patches")
        self.network = _network(settings, patch_shape)
        self.register_buffer("bank", torch.zeros(patches, settings.embedding))
        self.register_buffer("labels", torch.zeros(patches, dtype=torch.int64))
        self.register_buffer("prototypes", torch.zeros(settings.classes, settings.embedding))
        self.register_buffer("renewed", torch.zeros(patches, 1), persistent=False)
        self.register_buffer("moved", torch.ones(()))

    @classmethod
    def make_encoder(cls, settings: DeepClusterSettings, patch_shape: Shape, weights: Mapping[str, Tensor]) -> Encoder:
        network = _network(settings, patch_shape)
        network.load_state_dict(weights)
        kept = network if settings.feature == "projector" else network[0]
        return backbone.WholePatch(kept, settings.sizes(patch_shape)[0])

    def initialise(self) -> None:
        pretrained.start(self.network[0], self.settings, self.patch_shape)

    def before_epoch(self, moment: Moment, batches: Iterator[Batch], team: Team) -> None:
        if moment.step == 0:
            for batch in batches:
                self._embed(batch, 1)
        self.synchronise(team)
        if not self.bank.isfinite().all():
            return  # the loss isn't finite either, which the loop will report
        start, settings = None if moment.step == 0 else self.prototypes, self.settings
        options = {"rounds": settings.kmeans_rounds, "seed": settings.seed + moment.epoch, "fresh_starts": FRESH_STARTS}
        classes = kmeans(self.bank, settings.classes, spherical=True, start=start, team=team, **options)
        if start is not None:
            classes = renumbered(classes, like=self.labels)
            self.moved = (classes.labels != self.labels).float().mean()
        self.prototypes.copy_(classes.centroids)
        self.labels.copy_(classes.labels)

    def forward(self, batch: Batch) -> Terms:
        embeddings = self._embed(batch, views.VIEWS)
        logits = embeddings @ self.prototypes.T / self.settings.temperature
        return {"loss": F.cross_entropy(logits.float(), self.labels[batch.indices].repeat(views.VIEWS))}

    def _embed(self, batch: Batch, count: int) -> Tensor:
        """Of `count` views. The bank keeps the first."""
        embeddings = F.normalize(self.network(torch.cat(self.settings.two_views(batch)[:count])).float(), dim=1)
        self.bank.index_copy_(0, batch.indices, embeddings.detach()[: len(batch.indices)])
        self.renewed.index_fill_(0, batch.indices, 1)
        return embeddings

    def synchronise(self, team: Team) -> None:
        """Shards don't overlap, so a row has at most one writer."""
        fresh = team.sum(torch.where(self.renewed > 0, self.bank, 0))
        self.bank.copy_(torch.where(team.sum(self.renewed) > 0, fresh, self.bank))
        self.renewed.zero_()

    def make_optimizer(self) -> torch.optim.Optimizer:
        groups = backbone.parameter_groups(self.settings, self.network[0], self.network[1].parameters())
        return fused.sgd(groups, momentum=0.9) if self.settings.optimizer == "larc" else fused.adamw(groups)

    def prepare_update(self, optimizer: torch.optim.Optimizer, moment: Moment) -> None:
        settings = self.settings
        for group in optimizer.param_groups:
            group["lr"] = settings.learning_rate_at(moment) * group["rate"]
            group["weight_decay"] = settings.weight_decay * (settings.optimizer == "adamw" and group["decays"])
        if settings.optimizer == "larc":
            larc([*self.network.parameters()], settings.trust, settings.weight_decay)

    def after_update(self, terms: Terms, moment: Moment) -> Terms:
        return {"relabelled": self.moved}

    def collapse(self, metrics: Mapping[str, float], moment: Moment) -> str | None:
        chance = math.log(self.settings.classes)
        if moment.progress < moment.warmup(self.settings.warmup_epochs) or metrics["loss"] < 0.99 * chance:
            return None
        return (
            f"the embeddings have collapsed: they tell no class from another, with the loss at ln k = {chance:.2f}. "
            "Try a lower learning_rate"
        )


def larc(weights: list[nn.Parameter], trust: float, decay: float) -> None:
    """Scales each tensor's decayed gradient to `trust` times the tensor's norm, unless either norm is 0."""
    gradients: list[Tensor] = [weight.grad for weight in weights]  # type: ignore[misc]
    sizes, slopes = (torch.stack(torch._foreach_norm(list(tensors))) for tensors in (weights, gradients))
    scales = torch.where((sizes > 0) & (slopes > 0), trust * sizes / (slopes + decay * sizes + 1e-8), 1)
    torch._foreach_add_(gradients, list(weights), alpha=decay)
    torch._foreach_mul_(gradients, scales.unbind())
