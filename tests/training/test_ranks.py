"""Real processes, joined over loopback."""

import signal
import socket
import subprocess
import sys
import time

import pytest

import cloudhpc
from cloudhpc.methods import METHODS
from cloudhpc.parallel.rendezvous import first_host
from cloudhpc.parallel.team import require_one_gpu_each
from cloudhpc.store.run import Run
from tests.pipeline.launch import environment, run
from tests.training.tiny import assert_identical, learned, train

PRELUDE = """
import os, shutil, sys, torch, cloudhpc
from tests.training.tiny import *
store, out = sys.argv[1:]
"""


def script(code, store, out):
    return sys.executable, "-c", PRELUDE + code, store, out


def as_srun_does(*words):
    """Two processes with the variables that srun sets, and no launcher to end one when the other dies."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "MASTER_PORT": str(port)}
    step["SLURM_STEP_NODELIST"] = "127.0.0.[1-2]"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return [subprocess.Popen(words, env=environment(SLURM_PROCID=rank, **step), **options) for rank in "01"]


def ended(processes):
    try:
        return [(process.communicate(timeout=120)[0], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_same_update(method, store, found, **settings):
    start = learned(train(method, store, found.folder.with_suffix(".start"), steps=0))
    expected = learned(train(method, store, found.folder.with_suffix(".alone"), **settings))
    assert (learned(found) - expected).norm() < 1e-3 * (expected - start).norm()


def test_two_ranks_give_the_update_of_one_with_the_doubled_batch(textures, tmp_path):
    run(*script("for method in SETTINGS: train(method, store, f'{out}/{method}')", textures, tmp_path), ranks=2)
    for method in METHODS:
        # Batch norm sees the same halves. DINO has none.
        assert_same_update(method, textures, Run(tmp_path / method), micro_batch_size=12 if method == "dino" else 6)


def test_one_ranks_signal_stops_all_and_any_number_of_ranks_resumes(textures, tmp_path):
    code = """
for method in SETTINGS:
    train(method, store, f'{out}/{method}-whole')
    try:
        with signalled(5, rank=2):
            train(method, store, f'{out}/{method}-broken')
    except cloudhpc.Stopped as stop:
        print(stop, flush=True)
    if os.environ["PMI_RANK"] == "0":
        shutil.copytree(f'{out}/{method}-broken', f'{out}/{method}')
    train(method, store, f'{out}/{method}-broken')
"""
    assert run(*script(code, textures, tmp_path), ranks=3).count("Saved at step 6 of 10") == 9
    for method in METHODS:
        assert_identical(Run(tmp_path / f"{method}-broken"), Run(tmp_path / f"{method}-whole"))
        assert_same_update(
            method, textures, train(method, textures, tmp_path / method, micro_batch_size=4), micro_batch_size=4
        )


def test_torchrun(textures, tmp_path):
    launcher = ["torchrun", "--nproc-per-node", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    options = ["--out", tmp_path, "--preset", "small", "--steps", 3, "--batch-size", 5]
    output = run(*launcher, "--local-addr", "127.0.0.1", "-m", "cloudhpc", "train", "ricc", textures, *options)
    assert output.count("World size 2 on 1 node(s): 2 x cpu") == 1
    assert Run(tmp_path).load()["step"] == 3


def test_srun_and_a_signal_from_outside(textures, tmp_path):
    processes = as_srun_does("cloudhpc", "train", "ricc", textures, "--out", tmp_path, "--preset", "small")
    while not (tmp_path / "tensorboard").exists() and processes[0].poll() is None:
        time.sleep(0.05)
    processes[1].send_signal(signal.SIGTERM)
    (first, status), (second, other_status) = ended(processes)
    assert (status, other_status) == (75, 75)
    assert all(line.startswith("[Gloo]") for line in second.splitlines())  # torch 2.10's own greeting
    assert "World size 2" in first
    assert f"Saved at step {Run(tmp_path).load()['step']} of 1,200" in first


@pytest.mark.parametrize(
    ("fault", "messages"),
    [
        ("os._exit(9)", ["Rank 0 lost touch with the other ranks", ""]),
        ("1 / 0", ["Rank 0 lost touch with the other ranks", "ZeroDivisionError"]),
        ("batch.patches.fill_(torch.nan)", ["diverged by step 10"] * 2),
    ],
)
def test_one_ranks_fault_ends_them_all(textures, tmp_path, fault, messages):
    code = f"with before_step(4, lambda stepper, batch: stepper.team.rank and {fault}): train('ricc', store, out)"
    for (output, status), message in zip(ended(as_srun_does(*script(code, textures, tmp_path))), messages, strict=True):
        assert status != 0
        assert message in output
    assert learned(Run(tmp_path)).isfinite().all()


def test_a_store_that_one_rank_lacks(textures, tmp_path):
    code = "train('ricc', store + '.local' * int(os.environ['SLURM_PROCID']), out)"
    for output, _ in ended(as_srun_does(*script(code, textures, tmp_path))):
        assert f"rank 1: {textures}.local: no such file" in output


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"SLURM_STEP_NUM_TASKS": "4", "WORLD_SIZE": "1", "RANK": "0", "GROUP_WORLD_SIZE": "1"}, "train separately"),
        ({"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "0"}, "started 4 tasks but MPI sees 1"),
    ],
)
def test_separate_jobs_are_refused(textures, tmp_path, variables, message):
    options = ["--out", tmp_path / "run", "--preset", "small"]
    assert message in run("cloudhpc", "train", "ricc", textures, *options, status=2, **variables)
    assert not (tmp_path / "run").exists()


def test_gpus_are_neither_left_idle_nor_shared():
    require_one_gpu_each("abcd", ["abcd"] * 4, by_choice=False)
    require_one_gpu_each("abcd", "abcd", by_choice=False)  # srun --gpus-per-task=1
    require_one_gpu_each("b", ["abcd"], by_choice=True)
    with pytest.raises(cloudhpc.CloudhpcError, match="4 GPUs are visible, but 1 would be used"):
        require_one_gpu_each("a", ["abcd"], by_choice=False)
    with pytest.raises(cloudhpc.CloudhpcError, match="3 ranks have only 2 GPUs"):
        require_one_gpu_each("aba", ["ab"] * 3, by_choice=False)


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("n1", "n1"), ("gpu[007-010,12],big3", "gpu007"), ("a3,b[1-2]", "a3"), ("r[2,4]n[05-09]", "r2n05")],
)
def test_slurm_host_lists(nodes, first):
    assert first_host(nodes) == first
