"""Each rank's part of its node."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

from cloudhpc.parallel.launcher import import_mpi


@dataclass(frozen=True)
class Share:
    local_rank: int = 0
    threads: int | None = None  # None leaves the libraries' own choice


def share_of(world: Any) -> Share:
    """Collective."""
    node = world.Split_type(import_mpi().COMM_TYPE_SHARED)
    local_rank, allowed = node.rank, node.allgather(os.sched_getaffinity(0))
    node.Free()
    return Share(local_rank, None if "OMP_NUM_THREADS" in os.environ else threads_for(local_rank, allowed))


def threads_for(local_rank: int, allowed: list[set[int]]) -> int:
    """Splits every core among the ranks that may run on it, so bound and unbound launches both work."""
    users = Counter(core for cores in allowed for core in cores)
    return max(1, int(sum(1 / users[core] for core in allowed[local_rank]) + 1e-6))
