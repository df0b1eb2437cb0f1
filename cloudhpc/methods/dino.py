"""DINO (Caron et al.): a student learns to match, from one view, its own running average's output on another."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cloudhpc.errors import require
from cloudhpc.methods import backbone, pretrained, views
from cloudhpc.ops import dino_loss
from cloudhpc.training import fused
from cloudhpc.training.batches import Batch
from cloudhpc.training.method import Encoder, Method, Shape, Terms
from cloudhpc.training.schedules import Moment, cosine

PAPER_TOKENS = 144  # in a view. 64 patches of that take 3 GiB of activations
NEARLY = 0.01  # of ln K: how close an entropy must come to 0 or to ln K to count as collapse


@dataclass(frozen=True)
class DinoSettings(backbone.ViewSettings):
    backbone: str = "vit_small_patch16_224"
    learning_rate: float = 5e-4  # for a batch of 256
    outputs: int = 8192  # K
    head_width: int = 2048
    bottleneck: int = 256
    student_temperature: float = 0.1
    teacher_temperature: float = 0.05
    teacher_momentum: float = 0.996  # rises to 1
    center_momentum: float = 0.9
    weight_decay: float = 0.04
    final_weight_decay: float = 0.4
    max_gradient_norm: float = 3.0  # of each tensor
    drop_path: float = 0.1
    frozen_epochs: int = 1  # of the student's last layer

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("head_width", "bottleneck", "student_temperature", "teacher_temperature")
        self.require_positive("max_gradient_norm")
        require(self.outputs > 1, "setting outputs must be 2 or more")
        for name in ("teacher_momentum", "center_momentum", "weight_decay", "final_weight_decay"):
            require(0 <= getattr(self, name) <= 1, f"setting {name} must be from 0 to 1")
        require(0 <= self.drop_path < 1, "setting drop_path must be from 0 to under 1")


class Head(nn.Module):
    """Its logits are cosines with K learned directions."""

    def __init__(self, inputs: int, settings: DinoSettings) -> None:
        super().__init__()
        width = settings.head_width
        layers = [nn.Linear(inputs, width), nn.Linear(width, width), nn.Linear(width, settings.bottleneck)]
        for layer in layers:
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.mlp = nn.Sequential(layers[0], nn.GELU(), layers[1], nn.GELU(), layers[2])
        self.last = nn.Linear(settings.bottleneck, settings.outputs, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        # In float16 the norm's floor would round to 0, and a zero vector would become NaN.
        return F.linear(F.normalize(self.mlp(features).float(), dim=1), F.normalize(self.last.weight, dim=1))


class Network(nn.Module):
    def __init__(self, body: nn.Module, settings: DinoSettings) -> None:
        super().__init__()
        self.backbone, self.head = body, Head(backbone.width_of(body), settings)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images)).unflatten(0, (views.VIEWS, -1))


class DropPath(nn.Module):
    """Stochastic depth that is handed its random numbers, so that they don't depend on the rank."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.noise: Tensor | None = None  # the teacher never gets any

    def forward(self, branch: Tensor) -> Tensor:
        if self.noise is None:
            return branch
        scale = (self.noise >= self.rate) / (1 - self.rate)
        return branch * scale.to(branch.dtype).view(-1, *[1] * (branch.ndim - 1))


class Dino(Method):
    settings: DinoSettings
    center: Tensor
    encoder_prefix: ClassVar = "teacher.backbone."
    default_k: ClassVar = 7
    presets: ClassVar = {
        "paper": DinoSettings(),
        "small": DinoSettings(
            steps=600,
            batch_size=32,
            learning_rate=2e-3,
            backbone="vit_tiny_patch16_224",
            backbone_options={"patch_size": 8, "embed_dim": 64, "depth": 3, "num_heads": 2},
            image_size=64,
            outputs=2048,
            head_width=256,
            bottleneck=64,
            teacher_momentum=0.998,  # a quicker teacher settles on a handful of outputs, and loses detail
        ),
    }

    def __init__(self, settings: DinoSettings, patch_shape: Shape, patches: int) -> None:
        super().__init__(settings, patch_shape, patches)
        from timm import layers

        options = {"drop_path_rate": settings.drop_path} if settings.drop_path else {}
        body = backbone.create(settings, patch_shape, **options)
        self.drops: list[DropPath] = []
        for name, layer in list(body.named_modules()):
            if isinstance(layer, layers.DropPath):
                self.drops.append(DropPath(layer.drop_prob))
                body.set_submodule(name, self.drops[-1])
        self.student = Network(body, settings)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)
        self.register_buffer("center", torch.zeros(settings.outputs))
        tokens = getattr(getattr(body, "patch_embed", None), "num_patches", 0)
        self.usual_pass = max(1, 64 * PAPER_TOKENS // max(tokens, PAPER_TOKENS))
        self.draws = views.VIEWS * (views.DRAWS + len(self.drops))

    @classmethod
    def make_encoder(cls, settings: DinoSettings, patch_shape: Shape, weights: Mapping[str, Tensor]) -> Encoder:
        network = backbone.create(settings, patch_shape)
        network.load_state_dict(weights)
        return backbone.WholePatch(network, settings.sizes(patch_shape)[0])

    def initialise(self) -> None:
        pretrained.start(self.student.backbone, self.settings, self.patch_shape)
        self.teacher.load_state_dict(self.student.state_dict())

    def forward(self, batch: Batch) -> Terms:
        settings, images = self.settings, torch.cat(self.settings.two_views(batch))
        spare = batch.noise[:, views.VIEWS * views.DRAWS :].T.reshape(len(self.drops), len(images))
        for drop, noise in zip(self.drops, spare, strict=True):
            drop.noise = noise
        with torch.no_grad():
            teacher = self.teacher(images)
            targets = ((teacher[0].float() - self.center) / settings.teacher_temperature).softmax(dim=1)
        temperatures = settings.student_temperature, settings.teacher_temperature
        loss, mean = dino_loss(self.student(images), teacher, self.center, *temperatures)
        return {
            "loss": loss,
            "logits": mean,
            "targets": targets.mean(dim=0),
            "target_entropy": _entropy(targets).mean(),
        }

    def make_optimizer(self) -> torch.optim.Optimizer:
        head = self.student.head
        groups = backbone.parameter_groups(self.settings, self.student.backbone, head.mlp.parameters())
        return fused.adamw([*groups, {"params": [head.last.weight], "rate": 1.0, "decays": True}])

    def prepare_update(self, optimizer: torch.optim.Optimizer, moment: Moment) -> None:
        settings = self.settings
        decay = cosine(moment.progress, settings.weight_decay, settings.final_weight_decay)
        for group in optimizer.param_groups:
            group.update(lr=settings.learning_rate_at(moment) * group["rate"], weight_decay=decay * group["decays"])
        if moment.progress < moment.warmup(settings.frozen_epochs):
            optimizer.param_groups[-1]["lr"] = 0.0
        gradients = [weight.grad for weight in self.student.parameters() if weight.grad is not None]
        shares = (settings.max_gradient_norm / (torch.stack(torch._foreach_norm(gradients)) + 1e-6)).clamp_(max=1)
        torch._foreach_mul_(gradients, shares.unbind())

    def after_update(self, terms: Terms, moment: Moment) -> Terms:
        momentum = cosine(moment.progress, self.settings.teacher_momentum, 1)
        torch._foreach_lerp_([*self.teacher.parameters()], [*self.student.parameters()], 1 - momentum)
        self.center.lerp_(terms["logits"], 1 - self.settings.center_momentum)
        return {"batch_entropy": _entropy(terms["targets"])}

    def collapse(self, metrics: Mapping[str, float], moment: Moment) -> str | None:
        uniform = math.log(self.settings.outputs)
        if moment.progress < moment.warmup(self.settings.warmup_epochs):
            return None
        if metrics["target_entropy"] > (1 - NEARLY) * uniform:
            return (
                f"the teacher has collapsed to a uniform output, with the loss at ln K = {uniform:.2f}. "
                "Try a lower teacher_temperature or learning_rate"
            )
        if metrics["batch_entropy"] < NEARLY * uniform:
            return (
                "the teacher has collapsed to one constant output, whatever the patch. "
                "Try a higher teacher_temperature or a lower center_momentum"
            )
        return None


def _entropy(probabilities: Tensor) -> Tensor:
    return torch.special.entr(probabilities).sum(dim=-1)
