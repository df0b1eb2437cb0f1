import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import cloudhpc
from cloudhpc.store.run import Run
from tests.cluster.conftest import configure
from tests.cluster.slurm import logs, wait_until
from tests.pipeline.launch import run
from tests.training.tiny import assert_identical

TWO_NODES = ["--nodes=2", "--ntasks-per-node=1", "--cpus-per-task=1"]
DINO = ["--preset", "small", "--steps", 100, "--batch-size", 8]
ENDLESS = ["--preset", "small", "--steps", 10**6, "--batch-size", 8]


def submitted(output):
    return [line.split()[-1] for line in output.splitlines()]


def test_training_asks_for_four_v100s_and_the_sites_account(slurm, jobs):
    configure(jobs, "export SBATCH_ACCOUNT=clouds", "GPU_OPTIONS=(--hold)")
    (job,) = submitted(run(jobs / "submit.sh", "train_dino", "patches.h5", "run"))
    fields = [slurm.field(job, name) for name in ("tres-per-node", "NumTasks", "Account", "Name")]
    run("scancel", job)
    assert [fields[0].removeprefix("gres")[1:], *fields[1:]] == ["gpu:v100:4", "4", "clouds", "train_dino"]


@pytest.mark.usefixtures("slurm")
def test_ranks_meet_whatever_their_heap_holds():
    """MPICH's address for UCX carries heap litter, which can take it past the length that Slurm reads."""
    litter = "import os; junk = [os.urandom(size) for size in range(600, 20_000, 7)]; kept = junk[::9]; del junk"
    code = f"{litter}; from cloudhpc.parallel.launcher import join; print(join().size)"
    assert run("timeout", 30, "srun", "--mpi=pmi2", *TWO_NODES, sys.executable, "-c", code) == "2\n2\n"


def test_training_on_two_nodes_is_warned_requeues_and_ends_as_if_unbroken(slurm, jobs, textures):
    job = slurm.submit(*TWO_NODES, jobs / "train_dino.sh", textures, "runs/first try", *DINO)
    wait_until(Path("runs/first try/tensorboard").exists)
    run("scancel", "--batch", "--signal=USR1", job)  # as --signal=B:USR1 does
    assert slurm.outcome(job) == ("COMPLETED", 1), logs()
    for words in ("2 ranks on", "World size 2", "Saved at step", "Resuming from step"):
        assert words in logs()
    run("cloudhpc", "train", "dino", textures, "--out", "unbroken", *DINO, ranks=2)
    assert_identical(Run("runs/first try"), Run("unbroken"))


def test_labelling_is_preempted_carries_on_and_gives_one_processs_atlas(slurm, jobs, long_archive, model, long_atlas):
    job = slurm.submit(*TWO_NODES, jobs / "label.sh", model, "the atlas", long_archive)
    wait_until(lambda: any(Path("the atlas").glob("part-*")))
    slurm.submit("--partition=urgent", "--exclusive", "--nodes=2", "--wrap=true")
    assert slurm.outcome(job) == ("COMPLETED", 1), logs()
    assert "Saved what is done" in logs()
    assert "already done" in logs()
    assert_frame_equal(pd.read_parquet("the atlas"), pd.read_parquet(long_atlas), check_exact=True)


def test_one_command_submits_a_chain_that_outlives_a_bad_granule(slurm, jobs, archive):
    configure(jobs, f"GPU_OPTIONS=({' '.join(TWO_NODES)})", "CPU_OPTIONS=(--ntasks-per-node=1 --nodes=2)")
    shutil.copytree(archive, "my granules")
    Path("my granules/MOD06_L2.A2019200.0000.061.2019200000000.hdf").touch()
    options = ["patches:", "--sample", 40, "train:", "--preset", "small", "--steps", 5, "cluster:", "-k", 3]
    ids = submitted(run(jobs / "chain.sh", "ricc", "out $HOME", "my granules", *options))
    assert [slurm.outcome(job) for job in ids] == [("COMPLETED", 0)] * 3 + [("FAILED", 0)], logs()
    assert "holds 40 patches" in logs()
    cloudhpc.label(archive, "out $HOME/ricc/model.safetensors", "alone")
    rows = pd.read_parquet("out $HOME/ricc/atlas")
    assert rows["label"].nunique() == 3
    assert_frame_equal(rows, pd.read_parquet("alone"), check_exact=True)


@pytest.mark.parametrize(
    ("site", "message"), [("", "nowhere: no such file"), ("SRUN_OPTIONS=(--mpi=none)", "doctor failed")]
)
def test_a_job_that_fails_is_not_requeued_and_ends_its_chain(slurm, jobs, site, message):
    configure(jobs, "CPU_OPTIONS=(--ntasks-per-node=2)", site)
    ids = submitted(run(jobs / "chain.sh", "dino", "out", "nowhere"))
    assert [slurm.outcome(job) for job in ids] == [("FAILED", 0)] + [("CANCELLED", 0)] * 3, logs()
    assert message in logs()


def test_overwrite_is_refused_before_anything_is_submitted(jobs):
    assert "each restart would erase" in run(jobs / "chain.sh", "dino", "out", "in", "label:", "--overwrite", status=2)


def test_a_job_saves_and_requeues_at_slurms_own_warning(slurm, jobs, textures):
    """The warning is due from the start of a five-minute job. Each turn must get its own."""
    job = slurm.submit("--ntasks-per-node=1", "--time=5", jobs / "train_ricc.sh", textures, "run", *ENDLESS)
    wait_until(lambda: slurm.release(job) == 2)
    run("scancel", job)
    assert logs().count("Saved at step") == 2


def test_a_cancelled_job_stays_cancelled(slurm, jobs, textures):
    job = slurm.submit("--ntasks-per-node=1", jobs / "train_ricc.sh", textures, "run", "--preset", "small")
    wait_until(Path("run/tensorboard").exists)
    run("scancel", job)
    assert slurm.outcome(job) == ("CANCELLED", 0), logs()
    assert "Requeueing" not in logs()
