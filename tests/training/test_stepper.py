"""Single steps, on each device."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from cloudhpc.methods import METHODS
from cloudhpc.parallel.team import Team
from cloudhpc.training import fused
from cloudhpc.training.batches import Batch
from cloudhpc.training.schedules import Moment
from cloudhpc.training.stepper import Stepper, precision_for
from tests.training.tiny import SETTINGS

every_method = pytest.mark.parametrize("method", METHODS)


def started(method, device, patches=None, rank=0, ranks=1, **settings):
    torch.manual_seed(0)
    kind, team = METHODS[method], Team(torch.empty(0, device=device).device, rank, ranks)
    network = kind(replace(kind.presets["small"], **SETTINGS[method] | {"batch_size": 8} | settings), (2, 32, 32), 8)
    patches = torch.randn(8, 2, 32, 32) + torch.arange(8)[:, None, None, None] % 3 if patches is None else patches
    noise = torch.rand(8, network.draws)
    batch = Batch(*(part[team.part(8)].to(device) for part in (patches, torch.arange(8), noise)))
    stepper = Stepper(network, team)
    with torch.no_grad(), stepper.autocast():
        network.before_epoch(Moment(0, 40, 1), stepper.passes(batch), team)
    return stepper, batch


def losses(stepper, batch, steps):
    return torch.stack([stepper(batch, Moment(step, 40, 1))["loss"] for step in steps]).cpu()


@every_method
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_the_loss_falls_in_each_precision(method, device, precision):
    steady = {"center_momentum": 1} if method == "dino" else {}  # a moving centre raises the loss at first
    stepper, batch = started(method, device, precision=precision, **steady)
    found = losses(stepper, batch, range(40))
    assert found[-1] < 0.8 * found[0]
    assert stepper.scaler.is_enabled() == (precision == "fp16")
    assert all(weight.dtype == torch.float32 for weight in stepper.method.parameters())


@every_method
@pytest.mark.parametrize("value", [0, -0.6])
def test_all_clear_crops_give_no_nan_in_fp16(method, device, value):
    stepper, batch = started(method, device, torch.full((8, 2, 32, 32), float(value)), precision="fp16")
    assert losses(stepper, batch, range(8)).isfinite().all()
    assert all(weight.isfinite().all() for weight in stepper.method.state_dict().values())


@pytest.mark.parametrize(("capability", "precision"), [((6, 0), "fp32"), ((7, 0), "fp16"), ((9, 0), "bf16")])
def test_precision_follows_the_gpu(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert precision_for(torch.device("cuda")) == precision


class ReadsBack(TorchDispatchMode):
    """Notes the operations that make a host wait for its GPU."""

    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operation, _, arguments=(), options=None):
        masked = "index" in operation.__name__ and any(
            getattr(index, "dtype", None) == torch.bool
            for index in (arguments[1] if isinstance(arguments[1], list) else ())
        )
        if masked or {torch.Tag.data_dependent_output} & set(operation.tags) or "nonzero" in operation.__name__:
            self.seen.add(operation.__name__)
        return operation(*arguments, **options or {})


@every_method
def test_a_step_never_waits_for_the_device(method, device):
    stepper, batch = started(method, device, precision="fp16", micro_batch_size=4)
    losses(stepper, batch, range(2))
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        with ReadsBack() as mode:
            loss = stepper(batch, Moment(2, 40, 1))["loss"]
    finally:
        if device.type == "cuda":
            torch.cuda.set_sync_debug_mode("default")
    assert not mode.seen
    with mode:
        loss.item()
    assert mode.seen


class ApexAdam(torch.optim.Optimizer):
    """Stands in for apex's FusedAdam, as its source keeps state: one step count for each group."""

    def __init__(self, params, lr=1e-3, adam_w_mode=True, weight_decay=0.0):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay})

    def zero_grad(self):
        super().zero_grad(set_to_none=True)

    def step(self):
        for group in self.param_groups:
            count = group["step"] = group.get("step", 0) + 1
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state.update(exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
                first = state["exp_avg"].lerp_(weight.grad, 0.1) / (1 - 0.9**count)
                second = state["exp_avg_sq"].lerp_(weight.grad**2, 0.001) / (1 - 0.999**count)
                weight -= group["lr"] * (first / (second.sqrt() + 1e-8) + group["weight_decay"] * weight)


class ApexLayerNorm(nn.LayerNorm):
    pass


def use_stand_in(monkeypatch):
    monkeypatch.setattr(fused, "has_apex", lambda _: True)
    monkeypatch.setitem(sys.modules, "apex.optimizers", SimpleNamespace(FusedAdam=ApexAdam))
    monkeypatch.setitem(sys.modules, "apex.normalization", SimpleNamespace(FusedLayerNorm=ApexLayerNorm))


def test_a_checkpoint_passes_from_pytorch_to_apex_and_back(monkeypatch):
    expected = losses(*started("dino", "cpu"), range(12))
    first, batch = started("dino", "cpu")
    found = [losses(first, batch, range(4))]
    with monkeypatch.context() as patch:
        use_stand_in(patch)
        second, _ = started("dino", "cpu")
        assert isinstance(second.optimizer, ApexAdam)
        assert isinstance(second.method.teacher.backbone.norm, ApexLayerNorm)
        second.load(first.state())
        found.append(losses(second, batch, range(4, 8)))
    third, _ = started("dino", "cpu")
    third.load(second.state())
    assert_close(torch.cat([*found, losses(third, batch, range(8, 12))]), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("apex", [False, True])
def test_an_fp16_overflow_lowers_the_scale_and_spoils_nothing(monkeypatch, apex):
    if apex:
        use_stand_in(monkeypatch)
    stepper, batch = started("dino", "cpu", precision="fp16")
    stepper.scaler.load_state_dict(stepper.scaler.state_dict() | {"scale": 2.0**40})
    assert losses(stepper, batch, range(3)).isfinite().all()
    assert stepper.scaler.get_scale() == 2.0**37
    assert all(weight.isfinite().all() for weight in stepper.method.parameters())
