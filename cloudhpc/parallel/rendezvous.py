"""How the ranks of a training find each other, under torchrun, srun or mpirun."""

import logging
import os
import re
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from cloudhpc.errors import require
from cloudhpc.parallel import launcher

log = logging.getLogger(__name__)

PATIENCE = timedelta(minutes=10)  # imports from a busy shared file system can take minutes
PORTS = range(20_000, 30_000)  # below those that Linux hands out


def refuse_separate_jobs() -> None:
    """N launches of torchrun that weren't told of each other would each train alone."""
    if launcher.under_torchrun():
        tasks, joined = launcher.launched_tasks(outermost=True), int(os.environ.get("GROUP_WORLD_SIZE", 0))
        require(
            not joined or joined >= (tasks or 1),
            f"{tasks} tasks each started torchrun, which joins only {joined}, so they would train separately. "
            "Leave torchrun out: srun or mpirun is enough",
        )


def meet() -> tuple[dict[str, Any], Any]:
    """The arguments for init_process_group, and MPI's world if it was needed to meet."""
    if launcher.under_torchrun():
        return {"init_method": "env://"}, None
    rank, size, world = launcher.launched_rank(), launcher.launched_tasks(), None
    if size and str(size) == os.environ.get("SLURM_STEP_NUM_TASKS"):
        job, step = (int(os.environ[name]) for name in ("SLURM_JOB_ID", "SLURM_STEP_ID"))
        host = os.environ.get("MASTER_ADDR") or first_host(os.environ["SLURM_STEP_NODELIST"])
        port = int(os.environ.get("MASTER_PORT", PORTS[(job * 37 + step) % len(PORTS)]))
        log.info(f"Waiting for the step's {size} tasks at {host}:{port}")
        store = dist.TCPStore(host, port, size, is_master=rank == 0, timeout=PATIENCE)
    elif world := launcher.join():
        rank, size, here = world.rank, world.size, socket.gethostname()
        server = None if rank else dist.TCPStore("localhost", 0, size, True, PATIENCE, wait_for_workers=False)
        host, port = world.bcast(server and (os.environ.get("MASTER_ADDR", here), server.port))
        store = server or dist.TCPStore("localhost" if host == here else host, port, size, False, PATIENCE)
    else:
        return {}, None
    return {"store": store, "rank": rank, "world_size": size}, world


def first_host(nodes: str) -> str:
    """Of a Slurm host list, such as gpu[007-010,12],big3."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]
