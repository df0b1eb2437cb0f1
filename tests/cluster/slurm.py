"""A real Slurm on loopback, with two simulated nodes of four simulated V100s."""

import os
import socket
import stat
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.pipeline.launch import run

SETTINGS = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.sock
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=n[1-2] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17002] CPUs=32 RealMemory=256000 Gres=gpu:v100:4
PartitionName=normal Nodes=ALL Default=YES State=UP PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
"""


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, logs()
        time.sleep(0.1)


def logs():
    return "".join(path.read_text() for path in sorted(Path().glob("*.out")))


class Slurm:
    def __init__(self):
        self.released = {}

    def submit(self, *words):
        return run("sbatch", "--parsable", *words).strip()

    def field(self, job, name):
        return run("squeue", "--noheader", "--states=all", "--jobs", job, "--Format", f"{name}:200").strip()

    def release(self, job):
        """Lets a requeued job start after seconds, not two minutes. Returns its restarts."""
        restarts = int(self.field(job, "RestartCnt"))
        if restarts > self.released.get(job, 0) and self.field(job, "State") == "PENDING":
            self.released[job] = restarts
            run("scontrol", "update", f"jobid={job}", "StartTime=now+3")  # at once, its credential is revoked
        return restarts

    def outcome(self, job):
        """Its last state and its restarts."""

        def ended():
            self.release(job)
            return self.field(job, "State") in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

        wait_until(ended)
        return self.field(job, "State"), int(self.field(job, "RestartCnt"))


@contextmanager
def running_slurm(folder):
    (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder, host=socket.gethostname().partition(".")[0]))
    (folder / "gres.conf").write_text(f"Name=gpu Type=v100 File={folder}/gpu[0-3]\n")
    for number in range(4):
        os.mknod(folder / f"gpu{number}", stat.S_IFCHR | 0o666, os.makedev(1, 3))  # as /dev/null
    (folder / "munge.key").touch(0o600)
    (folder / "munge.key").write_bytes(os.urandom(128))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}

    with ExitStack() as stack, (folder / "daemons.log").open("w") as log:

        def start(*words):
            daemon = stack.enter_context(subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
            stack.callback(daemon.terminate)

        start("munged", "--foreground", "--force", *(f"--{name}={folder}/munge.{end}" for name, end in files.items()))
        wait_until((folder / "munge.sock").exists, 30)
        start("slurmctld", "-D", "-c")
        for node in ("n1", "n2"):
            start("slurmd", "-D", "-N", node)
        wait_until(lambda: run("sinfo", "--noheader", "--partition=normal", "--format=%D %t") == "2 idle\n", 60)
        try:
            yield Slurm()
        finally:
            run("scancel", "--user=root")
            wait_until(lambda: not run("squeue", "--noheader"), 90)
