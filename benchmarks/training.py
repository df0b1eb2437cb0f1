"""Each method's paper preset against its plain version, with data loading, on simulated patches."""

import tempfile
from collections import deque
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

import cloudhpc
from benchmarks import plain_training
from benchmarks.timing import race, report
from cloudhpc.methods import METHODS
from cloudhpc.parallel.team import Team
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.scaling import Scaling
from cloudhpc.training.batches import Batches, Lanes
from cloudhpc.training.loop import take_steps
from cloudhpc.training.stepper import Stepper


class Case(NamedTuple):
    title: str
    peer: str
    channels: int
    side: int


CASES = {
    "dino": Case("DINO, ViT-S/16", "lightly with timm", 1, 256),
    "deepcluster": Case("DeepCluster with k-means, ResNet-50", "plain PyTorch", 1, 256),
    "ricc": Case("RICC, one sampled angle", "all 72 angles", 6, 64),
}


def ours(method: str, store: PatchStore, device: torch.device, **settings: Any) -> plain_training.Steps:
    kind, team = METHODS[method], Team(device)
    network = kind(replace(kind.presets["paper"], **settings), store.pixels.shape[1:], len(store))
    stepper, lanes = Stepper(network, team), Lanes(len(store), network.settings.batch_size, seed=0)
    batches = Batches(store, Scaling.learn(store), lanes, network.draws, team)
    batches.settle(None, halved=stepper.mixed)
    steps = range(network.settings.epochs * lanes.per_epoch)
    return (terms["loss"] for terms in take_steps(stepper, batches, steps, batches.stream(steps)))


def advance(steps: plain_training.Steps, count: int) -> None:
    assert deque(islice(steps, count), maxlen=1)[0].isfinite().item()  # which waits for the device


def advance_peer(steps: plain_training.Steps, count: int) -> None:
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        advance(steps, count)


def compare(method: str, device: torch.device, batch_size: int, side: int, steps: int, rounds: int) -> None:
    """A round is one epoch of `steps`."""
    case = CASES[method]
    patches = torch.randn(steps * batch_size, case.channels, side, side)
    with tempfile.TemporaryDirectory() as folder:
        np.save(arrays := Path(folder, "patches.npy"), patches.numpy())
        cloudhpc.patches(arrays, store := Path(folder, "patches.h5"))
        rivals = {
            "cloudhpc": partial(advance, ours(method, PatchStore(store), device, batch_size=batch_size), steps),
            case.peer: partial(advance_peer, getattr(plain_training, method)(patches, batch_size, device), steps),
        }
        race(rivals, 1)
        report(f"{case.title}, {steps} steps of {batch_size}", race(rivals, rounds))


def main() -> None:
    """A CPU gets small batches, as the paper's would take minutes each."""
    on_gpu = torch.cuda.is_available()
    device = torch.device("cuda:0" if on_gpu else "cpu")
    for method, case in CASES.items():
        batch_size, steps = (METHODS[method].presets["paper"].batch_size, 24) if on_gpu else (4, 2)
        compare(method, device, batch_size, case.side, steps, rounds=3)
