"""The templates under a stand-in for PBS: qsub keeps what it is given, and the test plays the server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from cloudhpc.store.run import Run
from tests.cluster.conftest import configure
from tests.cluster.slurm import wait_until
from tests.pipeline.launch import run

QSUB = f"""#!{sys.executable}
import json, pathlib, sys
spool = pathlib.Path(__file__).parent
job = f"{{len(list(spool.glob('*.server'))) + 1}}.server"
(spool / job).write_text(json.dumps([sys.argv[1:], sys.stdin.read(), str(pathlib.Path.cwd())]))
print(job)
"""
QSTAT = """#!/bin/sh
printf 'Job Id: %s\\n    Resource_List.ncpus = 2\\n    Resource_List.walltime = %s\\n' "$2" "$WALLTIME"
"""


class Pbs:
    def __init__(self, folder):
        self.folder = folder

    def job(self, number):
        """qsub's options, the script, and where it was submitted."""
        return json.loads((self.folder / f"{number}.server").read_text())

    def submitted(self):
        return len(list(self.folder.glob("*.server")))

    def start(self, number, ranks=1, walltime="12:00:00"):
        """From a copy of the script, in the home folder, with little of the submitter's environment."""
        _, script, workdir = self.job(number)
        (self.folder / "script").write_text(script)
        (self.folder / "nodes").write_text("localhost\n" * ranks)
        variables = {name: os.environ[name] for name in ("PATH", "MASTER_ADDR", "GLOO_SOCKET_IFNAME")}
        variables |= {"PBS_JOBID": f"{number}.server", "PBS_O_WORKDIR": workdir, "WALLTIME": walltime}
        variables["PBS_NODEFILE"] = str(self.folder / "nodes")
        return subprocess.Popen(["bash", "script"], cwd=self.folder, env=variables)


@pytest.fixture
def pbs(jobs, tmp_path, monkeypatch):
    folder = tmp_path / "pbs"
    folder.mkdir()
    for name, text in {"qsub": QSUB, "qstat": QSTAT}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    configure(jobs, "SCHEDULER=pbs", "SBATCH_ACCOUNT=clouds", "GPU_OPTIONS=(-q gpu)")
    return Pbs(folder)


def test_a_chain_resubmits_its_remainder_near_the_time_limit(pbs, jobs, archive, capfd):
    options = ["train:", "--preset", "small", "--steps", 60, "cluster:", "-k", 3]
    run(jobs / "chain.sh", "ricc", "out; $(here)", archive, *options)
    first = ["-S", "/bin/bash", "-W", f"umask={run('sh', '-c', 'umask').strip()}"]
    assert pbs.job(2)[0] == [*first, "-A", "clouds", "-q", "gpu", "-W", "depend=afterok:1.server"]
    assert "#PBS -l select=1:ncpus=16:mpiprocs=4:ngpus=4" in pbs.job(2)[1]
    assert pbs.start(1, ranks=2).wait() == 0
    assert pbs.start(2, walltime="00:05:01").wait() == 75
    assert [pbs.job(number)[0][-1] for number in (5, 6, 7)] == ["gpu", *(f"depend=afterok:{n}.server" for n in (5, 6))]
    assert [pbs.start(number, ranks).wait() for number, ranks in {5: 2, 6: 1, 7: 2}.items()] == [0, 0, 0]
    assert pbs.submitted() == 7
    assert "labelled: 6" in capfd.readouterr().out
    assert Run("out; $(here)/ricc/run").load()["step"] == 60


def test_qdel_saves_and_does_not_resubmit(pbs, jobs, textures):
    run(jobs / "submit.sh", "train_deepcluster", textures, "run", "--preset", "small")
    job = pbs.start(1, ranks=2)
    wait_until(Path("run/tensorboard").exists)
    job.terminate()
    assert (job.wait(), pbs.submitted()) == (75, 1)
    assert Run("run").load()["step"] > 0
