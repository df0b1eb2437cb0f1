"""A backbone's start: the check that it suits the patches, and the weights of the `init` setting."""

import argparse
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from cloudhpc.errors import CloudhpcError, InputError, require
from cloudhpc.methods.backbone import ViewSettings, create
from cloudhpc.store.files import require_file
from cloudhpc.training.method import Shape

WRAPPERS = ("weights", "teacher", "state_dict", "model")  # under which checkpoints keep their tensors


def start(network: nn.Module, settings: ViewSettings, patch_shape: Shape) -> None:
    _try_sizes(network, settings, patch_shape)
    if not settings.init:
        return
    # timm fits RGB weights to any number of channels, and position embeddings to any size.
    options: dict[str, Any] = {"pretrained": True}
    if settings.init_is_file:
        weights = _backbone_in(Path(settings.init), next(iter(network.state_dict())))
        options["pretrained_cfg_overlay"] = {"state_dict": weights, "custom_load": False}
    # It leaves at random whatever a file lacks. A twin from the same random numbers shows what that is.
    with torch.random.fork_rng(devices=[]):
        twin = create(settings, patch_shape).state_dict()
    weights = create(settings, patch_shape, **options).state_dict()
    unset = [name for name, weight in weights.items() if weight.ndim > 1 and weight.any() and weight.equal(twin[name])]
    require(not unset, f"{settings.init}: doesn't fit the backbone; it has no weights for {', '.join(unset[:3])}")
    network.load_state_dict(weights)


@torch.no_grad()
def _try_sizes(network: nn.Module, settings: ViewSettings, patch_shape: Shape) -> None:
    network.eval()
    for side in settings.sizes(patch_shape):
        try:
            features = network(torch.zeros(1, patch_shape[0], side, side))
        except (AssertionError, RuntimeError) as error:
            raise CloudhpcError(f"the backbone can't take images of {side} pixels ({error}); choose another") from None
        require(features.ndim == 2, "the backbone must pool its output to one vector; check backbone_options")
    network.train()


def _backbone_in(path: Path, first_name: str) -> dict[str, torch.Tensor]:
    """From bare weights, a model or a checkpoint. Of a student and a teacher, it is the teacher's."""
    require_file(path, "set of weights")
    try:
        with torch.serialization.safe_globals([argparse.Namespace]):  # DINO's and timm's keep their options in one
            stored: Any = (
                load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
            )
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError):
        raise InputError(path, "is damaged, or holds more than tensors") from None
    stored = stored if isinstance(stored, Mapping) else {}
    stored = next((stored[name] for name in WRAPPERS if isinstance(stored.get(name), Mapping)), stored)
    prefixes = [name.removesuffix(first_name) for name in stored if f".{name}".endswith(f".{first_name}")]
    if not prefixes:
        raise InputError(path, f"doesn't fit the backbone; it has no weights for {first_name}")
    prefix = min(prefixes, key=lambda prefix: ("teacher" not in prefix, len(prefix)))
    return {name.removeprefix(prefix): weight for name, weight in stored.items() if name.startswith(prefix)}
