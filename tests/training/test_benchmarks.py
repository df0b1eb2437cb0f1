"""The GPU benchmarks at toy size, so that they work when a GPU comes. The kernels' check their own answers."""

import pytest
import torch

from benchmarks import gpu_kernels, training, ward_at_scale

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("job", "sizes"),
    [(gpu_kernels.nearest, (50, 9, 3)), (gpu_kernels.restoration, (2, 4, 8, 12)), (gpu_kernels.distillation, (3, 40))],
)
def test_kernels(job, sizes, capsys):
    job(gpu_kernels.Bench(CPU, rounds=1, probe=16, backend="eager"), *sizes)
    device_time, whole_call = capsys.readouterr().out.splitlines()
    assert "floor" in device_time
    assert whole_call.endswith("x |")


def test_a_wrong_answer_fails_the_benchmark():
    rivals = {"cloudhpc": lambda: torch.arange(5), "eager": lambda: torch.arange(5).flip(0)}
    with pytest.raises(AssertionError, match="eager gives another answer"):
        gpu_kernels.Bench(CPU).compare("a job", rivals, moved=1)


@pytest.mark.parametrize("method", training.CASES)
def test_training(method, capsys):
    training.compare(method, CPU, batch_size=7 if method == "deepcluster" else 1, side=32, steps=1, rounds=1)
    assert f"| {training.CASES[method].peer} |" in capsys.readouterr().out


def test_ward(capsys):
    ward_at_scale.main(rows=1000, features=500)
    assert float(capsys.readouterr().out.split()[-1]) > 0.95
