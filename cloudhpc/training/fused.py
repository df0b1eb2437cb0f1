"""Fused optimizers and layer norm: NVIDIA apex's where it is installed, and otherwise PyTorch's."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

Groups = list[dict[str, Any]]


def has_apex(device: torch.device) -> bool:
    """By its compiled parts: it can be installed without them, and PyPI's `apex` is another project."""
    return device.type == "cuda" and all(map(find_spec, ("apex", "amp_C", "fused_layer_norm_cuda")))


def adamw(groups: Groups) -> Optimizer:
    if has_apex(groups[0]["params"][0].device):
        return import_module("apex.optimizers").FusedAdam(groups, weight_decay=0.0, adam_w_mode=True)
    return torch.optim.AdamW(groups, weight_decay=0.0, fused=True)


def sgd(groups: Groups, momentum: float = 0.0) -> Optimizer:
    if has_apex(groups[0]["params"][0].device):
        return import_module("apex.optimizers").FusedSGD(groups, lr=0.0, momentum=momentum)
    optimizer = torch.optim.SGD(groups, momentum=momentum, fused=True)
    # PyTorch would leave these uninitialised if an fp16 overflow skipped the first step.
    for _, parameter in _parameters(optimizer) if momentum else ():
        optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def use_apex_layer_norm(network: nn.Module, device: torch.device) -> None:
    """In place. The weights keep their names."""
    if not has_apex(device):
        return
    from timm.layers import LayerNorm

    for name, layer in list(network.named_modules()):
        if type(layer) in (nn.LayerNorm, LayerNorm) and layer.bias is not None:
            fused = import_module("apex.normalization").FusedLayerNorm(layer.normalized_shape, layer.eps)
            fused.weight, fused.bias = layer.weight, layer.bias
            network.set_submodule(name, fused)


def portable_state(optimizer: Optimizer) -> list[dict[str, torch.Tensor]]:
    """Each parameter's state, in PyTorch's form. apex counts steps by the group instead."""
    states = []
    for group, parameter in _parameters(optimizer):
        counted = {"step": torch.tensor(float(group["step"]))} if "step" in group else {}
        states.append(optimizer.state[parameter] | counted)
    return states


def load_portable_state(optimizer: Optimizer, states: list[Mapping[str, torch.Tensor]]) -> None:
    for (group, parameter), state in zip(_parameters(optimizer), states, strict=True):
        for name, value in state.items():
            if name != "step":  # fused kernels need the parameter's own strides
                optimizer.state[parameter][name] = torch.empty_like(parameter).copy_(value)
            elif isinstance(optimizer, torch.optim.AdamW):
                optimizer.state[parameter][name] = value.to(parameter.device)
            else:
                group[name] = int(value)


def _parameters(optimizer: Optimizer) -> Iterable[tuple[dict[str, Any], torch.Tensor]]:
    return ((group, parameter) for group in optimizer.param_groups for parameter in group["params"])
