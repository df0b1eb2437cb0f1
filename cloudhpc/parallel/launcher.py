"""What mpirun, srun or torchrun says about this launch, and joining MPI when there is one to join."""

import os
from typing import Any

from cloudhpc.errors import CloudhpcError, missing_extra, require

# (task count, rank). MPI's own come first: an mpirun inside a Slurm job also passes on Slurm's.
# SLURM_NTASKS isn't here, because a batch script has it without having launched anything.
VARIABLES = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
]
TORCHRUN = ("WORLD_SIZE", "RANK")
RANK_ONLY = ["PMIX_RANK", "PALS_RANKID"]
TO_GET_MPI = (
    f"{missing_extra('A bundled MPI', 'mpich')}. {missing_extra("The site's", 'mpi')}, "
    "with its module loaded or its library named in MPI4PY_LIBMPI"
)


def under_torchrun() -> bool:
    return all(name in os.environ for name in TORCHRUN)


def launched_tasks(outermost: bool = False) -> int | None:
    """How many tasks the launcher started: 1 without a launcher, and None if it doesn't say.

    `outermost` looks past torchrun, to whatever started it.
    """
    for count, _ in [TORCHRUN] if under_torchrun() and not outermost else VARIABLES:
        if count in os.environ:
            return int(os.environ[count])
    return None if any(name in os.environ for name in RANK_ONLY) else 1


def launched_rank() -> int:
    pairs = [TORCHRUN] if under_torchrun() else VARIABLES
    names = [rank for count, rank in pairs if count in os.environ] + RANK_ONLY
    return next((int(os.environ[name]) for name in names if name in os.environ), 0)


def unlaunched_environment() -> dict[str, str]:
    """For a child process that is to run on its own."""
    hidden = {*TORCHRUN, *RANK_ONLY, *(name for pair in VARIABLES for name in pair)}
    return {name: value for name, value in os.environ.items() if name not in hidden}


def require_one_process(command: str) -> None:
    alone = launched_tasks() in (1, None) and launched_rank() == 0
    require(alone, f"{command} runs as one process; start it without mpirun, or with one task")


def _suit_wheel_to_launcher() -> None:
    """mpi4py prefers the mpich wheel's library to a site's, whatever started this process."""
    from importlib.metadata import distributions

    if "MPI4PY_LIBMPI" in os.environ or not any(distributions(name="mpich")):
        return
    if "PALS_RANKID" in os.environ:  # Cray's launcher is for the site's own MPICH, whose name varies
        return
    if "PMIX_RANK" in os.environ:  # the wheel can't speak PMIx, and Open MPI does
        os.environ["MPI4PY_LIBMPI"] = "libmpi.so.40"
    elif "SLURM_STEP_NUM_TASKS" in os.environ:  # its UCX addresses can be too long for Slurm's pmi2, which then hangs
        os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")


def import_mpi() -> Any:
    _suit_wheel_to_launcher()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # RuntimeError: mpi4py found no MPI library
        raise CloudhpcError(f"MPI is not available ({str(error).splitlines()[0]}). {TO_GET_MPI}") from None
    return MPI


def join() -> Any:
    """The world communicator, or None for a process on its own."""
    tasks = launched_tasks()
    if tasks == 1:
        return None
    world = import_mpi().COMM_WORLD
    require(
        world.size == tasks or (tasks is None and (world.size > 1 or launched_rank() == 0)),
        f"the launcher started {tasks or 'several'} tasks but MPI sees {world.size}, so each would do all "
        "the work. Launch with the MPI that mpi4py loads (under Slurm, try srun --mpi=pmi2), or name the "
        "launcher's library in MPI4PY_LIBMPI",
    )
    return world if world.size > 1 else None
