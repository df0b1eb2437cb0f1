"""Each method at its smallest, and ways to disturb and compare its training."""

import os
import signal
from contextlib import contextmanager
from unittest.mock import patch

import torch

import cloudhpc
from cloudhpc.store.run import Run
from cloudhpc.training.stepper import Stepper

VIEWS = {"image_size": 32, "head_width": 16, "rotate": True}
SETTINGS = {
    "ricc": {"width": 2, "optimizer": "sgd", "angles": 8},
    "dino": VIEWS
    | {
        "backbone_options": {"patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2},
        "outputs": 32,
        "teacher_momentum": 0.95,
        "learning_rate": 4e-3,
        "drop_path": 0.3,
    },
    "deepcluster": VIEWS
    | {
        "backbone_options": {"stem_width": 8, "channels": [8] * 4},
        "classes": 3,
        "optimizer": "larc",
        "learning_rate": 30,
    },
}


def train(method, store, out, **settings):
    """Four steps make an epoch."""
    values = {"batch_size": 12, "steps": 10, "device": "cpu", "tensorboard": False} | SETTINGS[method] | settings
    return Run(cloudhpc.train(method, store, out, preset="small", **values))


@contextmanager
def before_step(step, action):
    """action(stepper, batch)"""
    take = Stepper.__call__

    def disturbed(stepper, batch, moment):
        if moment.step == step:
            action(stepper, batch)
        return take(stepper, batch, moment)

    with patch.object(Stepper, "__call__", disturbed):
        yield


def signalled(step, number=signal.SIGUSR1, rank=0):
    return before_step(step, lambda stepper, _: stepper.team.rank == rank and os.kill(os.getpid(), number))


def learned(run):
    """All but batch norm's statistics, as one vector."""
    weights = run.load()["weights"]
    return torch.cat([weights[name].flatten() for name in weights if "running" not in name and "batches" not in name])


def assert_identical(run, other):
    torch.testing.assert_close(run.load(), other.load(), rtol=0, atol=0)
