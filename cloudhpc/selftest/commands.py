"""Runs the demo's commands, showing each as a user would type it."""

import logging
import os
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cloudhpc
from cloudhpc.errors import CloudhpcError, require
from cloudhpc.parallel.launcher import TO_GET_MPI, unlaunched_environment

log = logging.getLogger(__name__)


class Commands:
    def __init__(self, ranks: int, world: Any) -> None:
        """`world` holds the ranks that a launcher has already started, if one has."""
        self.world, self.mpirun = world, [] if world else _mpirun(ranks)

    def alone(self, *words: object) -> None:
        _run([], *words)

    def on_all_ranks(self, stage: str, inputs: Path, **paths: Path) -> None:
        words = [stage, inputs, *(word for name, path in paths.items() for word in (f"--{name}", path))]
        if not self.world:
            _run(self.mpirun, *words)
            return
        log.info(f"\nOn {self.world.size} ranks: cloudhpc {shlex.join(map(str, words))}")
        self._share((stage, inputs, paths))
        summary = getattr(cloudhpc, stage)(inputs, **paths)
        require(not summary.failed, f"the demo stopped at `cloudhpc {stage}`: {summary.failed[:1]}")

    def follow(self) -> None:
        """Ranks but the first take part in its `on_all_ranks` calls, until it closes."""
        while call := self._share(None):
            stage, inputs, paths = call
            with suppress(CloudhpcError, OSError):  # the first reports it
                getattr(cloudhpc, stage)(inputs, **paths)

    def close(self) -> None:
        if self.world:
            self._share(None)

    def _share(self, call: Any) -> Any:
        arrived = self.world.Ibarrier()
        while not arrived.Test():  # a blocking call would spin
            time.sleep(0.05)
        return self.world.bcast(call)


def _mpirun(ranks: int) -> list[str]:
    """An mpirun beside this Python comes from the mpich wheel, which is then the MPI that mpi4py loads."""
    mpirun = shutil.which("mpirun", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if mpirun and find_spec("mpi4py"):
        return [mpirun, "-n", str(ranks)]
    log.warning(f"MPI is not installed, so one process does the work. {TO_GET_MPI}")
    return []


def _run(launcher: list[str], *arguments: object) -> None:
    words = [str(argument) for argument in arguments]
    log.info("\n$ " + shlex.join([*(["mpirun", *launcher[1:]] if launcher else []), "cloudhpc", *words]))
    # One GPU is plenty, and training refuses to leave visible ones idle.
    first_gpu = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]}
    # Within a job, MPICH's mpirun would start its ranks through srun, which an image lacks.
    variables = unlaunched_environment() | first_gpu | {"HYDRA_LAUNCHER": "fork", "HYDRA_RMK": "user"}
    command = [*launcher, sys.executable, "-P", "-m", "cloudhpc", *words]
    status = subprocess.run(command, stdin=subprocess.DEVNULL, env=variables).returncode
    require(status == 0, f"the demo stopped at `cloudhpc {words[0]}`, with status {status}")
