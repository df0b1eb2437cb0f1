"""RICC's time to the held-out 72-angle loss that the published training reaches, from the same first weights."""

import copy
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from benchmarks import labelling, plain_training
from benchmarks.timing import Times, report
from benchmarks.training import advance
from cloudhpc.methods.ricc import Ricc
from cloudhpc.parallel.team import Team
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.scaling import Scaling
from cloudhpc.training.batches import Batch
from cloudhpc.training.schedules import Moment
from cloudhpc.training.stepper import Stepper

HELD_OUT, STEPS_BETWEEN_CHECKS = 48, 10


def sampled(method: Ricc, patches: Tensor, steps: int) -> Iterator[Tensor]:
    stepper, size = Stepper(method, Team(patches.device)), method.settings.batch_size
    for step in range(steps):
        chosen = torch.randint(len(patches), (size,), device=patches.device)
        batch = Batch(patches[chosen], chosen, torch.rand(size, method.draws, device=patches.device))
        yield stepper(batch, Moment(step, steps, 1))["loss"]


def compare(patches: Tensor, width: int, batch_size: int, steps: int, seeds: int) -> None:
    """The published training takes `steps`. Checking the loss is not timed."""
    settings, device = replace(Ricc.presets["paper"], width=width, batch_size=batch_size), patches.device
    times: Times = {"cloudhpc": [], "all 72 angles": []}
    needed = []
    for seed in range(seeds):
        torch.manual_seed(seed)
        method = Ricc(settings, patches.shape[1:], len(patches)).to(device)  # type: ignore[arg-type]
        held_out, training = patches[torch.randperm(len(patches))].tensor_split([HELD_OUT])
        images, plain = method.disc(held_out), copy.deepcopy(method.network)

        def loss_of(network: nn.Module, images: Tensor = images) -> float:
            with torch.no_grad():
                loss = plain_training.published_loss(network.eval(), images).item()
            network.train()
            return loss

        times["all 72 angles"].append(
            _timed(plain_training.ricc(method.disc(training).cpu(), batch_size, device, plain), steps)
        )
        target, ours = loss_of(plain), sampled(method, training, 20 * steps)
        spent: list[float] = []
        while not spent or loss_of(method.network) > target:
            spent.append(_timed(ours, STEPS_BETWEEN_CHECKS))
        times["cloudhpc"].append(sum(spent))
        needed.append(len(spent) * STEPS_BETWEEN_CHECKS)
    report(f"RICC at width {width}, to the loss of {steps} published steps (ours: {min(needed)}-{max(needed)})", times)


def _timed(training: Iterator[Tensor], steps: int) -> float:
    start = time.perf_counter()
    advance(training, steps)
    return time.perf_counter() - start


def main(folder: Path) -> None:
    labelling.prepare(folder)
    store = PatchStore(folder / "patches.h5")
    patches = torch.from_numpy(Scaling.learn(store).apply(store.pixels[:], store.platforms))
    compare(patches, width=8, batch_size=16, steps=100, seeds=3)
