"""The ranks of one training, joined by torch.distributed."""

import atexit
import logging
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from cloudhpc.errors import CloudhpcError, require
from cloudhpc.parallel import launcher, rendezvous
from cloudhpc.parallel.devices import pick_device
from cloudhpc.parallel.share import threads_for

log = logging.getLogger(__name__)

MEETING_ADVICE = "On nodes with several networks, set MASTER_ADDR, GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME"
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Team:
    """By default, one process on its own. Every method but `part` is collective."""

    device: torch.device = CPU
    rank: int = 0
    size: int = 1

    def part(self, count: int) -> slice:
        """This rank's share of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """In place. A CPU tensor travels by gloo, so it doesn't wait for the GPU."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather[Result](self, value: Result) -> list[Result]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def each[Result](self, action: Callable[[], Result]) -> Result:
        """Every rank acts and gets its own result. If any fails, all raise the first one's error."""
        failure: Any = None
        try:
            result = action()
        except (CloudhpcError, OSError) as error:
            failure = error
        for rank, theirs in enumerate(self.gather(failure)):
            if theirs:
                failure = CloudhpcError(f"rank {rank}: {theirs}") if rank else theirs
                failure.on_every_rank = True
                raise failure
        return result

    def lead[Result](self, action: Callable[[], Result]) -> Result:
        """Rank 0 acts. All get its result, or its error."""
        return self.gather(self.each(lambda: None if self.rank else action()))[0]  # type: ignore[return-value]


@contextmanager
def join_team(device: str | None) -> Iterator[Team]:
    """Collective. The process group lasts as long as the process, so that it can train again."""
    rendezvous.refuse_separate_jobs()
    team, world = Team(), None
    try:
        if launcher.launched_tasks() != 1 and not dist.is_initialized():
            arguments, world = rendezvous.meet()
            if arguments:
                dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo", **arguments)
                atexit.register(dist.destroy_process_group)
        if dist.is_initialized():
            team = Team(CPU, dist.get_rank(), dist.get_world_size())
        yield _settled(team, device)
    except BaseException as error:
        if launcher.launched_tasks() == 1 or getattr(error, "on_every_rank", False):
            raise
        if isinstance(error, CloudhpcError) and not dist.is_initialized():  # the launch itself was refused
            raise
        atexit.unregister(dist.destroy_process_group)  # it would wait for the others
        lost = isinstance(error, dist.DistError) or "/gloo/" in str(error)
        cause = f"lost touch with the other ranks ({str(error).splitlines()[0]})" if lost else f"failed: {error}"
        expected = lost or isinstance(error, CloudhpcError | OSError | KeyboardInterrupt)
        log.critical(f"Rank {launcher.launched_rank()} {cause}", exc_info=not expected)
        if world:
            world.Abort(2)
        if torch.cuda.is_initialized():
            os._exit(2)  # an orderly exit would wait for NCCL kernels that can never finish
        if not dist.is_initialized():
            raise CloudhpcError(f"the ranks couldn't meet. {MEETING_ADVICE}") from error
        raise CloudhpcError("training ended early; repeat the command to resume from the last checkpoint") from error


def _settled(team: Team, name: str | None) -> Team:
    """With its device chosen, and its share of the node's cores."""
    nodes, cores = zip(*team.gather((socket.gethostname(), os.sched_getaffinity(0))), strict=True)
    neighbours = [rank for rank, node in enumerate(nodes) if node == nodes[team.rank]]
    local_rank = neighbours.index(team.rank)
    if team.size > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(threads_for(local_rank, [cores[rank] for rank in neighbours]))
    device, own, visible, kind = team.each(lambda: pick_device(name, local_rank)), None, [], "cpu"
    if device.type == "cuda":
        torch.cuda.set_device(device)
        visible = [str(torch.cuda.get_device_properties(i).uuid) for i in range(torch.cuda.device_count())]
        own, kind = visible[device.index], torch.cuda.get_device_name(device)
    owns, visibles, kinds = zip(*team.gather((own, visible, kind)), strict=True)
    team.lead(lambda: require_one_gpu_each(owns, visibles, by_choice=":" in (name or "")))
    devices = ", ".join(f"{count} x {kind}" for kind, count in Counter(kinds).items())
    log.info(f"World size {team.size} on {len(set(nodes))} node(s): {devices}")
    return Team(device, team.rank, team.size)


def require_one_gpu_each(owns: Sequence[str | None], visibles: Sequence[Sequence[str]], by_choice: bool) -> None:
    """From each rank's GPU and those that it can see. Paying for idle GPUs should be a choice."""
    used, there = set(owns) - {None}, len(set().union(*visibles))
    require(not used or len(used) == len(owns), f"{len(owns)} ranks have only {len(used)} GPUs; start one rank a GPU")
    require(
        by_choice or len(used) == there,
        f"{there} GPUs are visible, but {len(owns)} would be used. Start one rank a GPU (srun, mpirun -n {there} "
        "or torchrun), or choose with --device cuda:0 or CUDA_VISIBLE_DEVICES",
    )
