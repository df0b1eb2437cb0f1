"""The work queue. Rank 0 plans, hands out work as ranks come free, and alone touches the output.

Rank 0 does its own share of the work on a second thread, so that it answers the others at once.
"""

import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, TypeVar

from cloudhpc import _native
from cloudhpc.errors import CloudhpcError
from cloudhpc.parallel import launcher
from cloudhpc.parallel.share import Share, share_of

Item = TypeVar("Item")
Result = TypeVar("Result")
Work = Callable[[Sequence[Item]], list[Result]]

POLL_SECONDS = 0.002  # MPI's blocking calls spin, and would take a core from the work
GROUPS_AHEAD = 8  # per rank: bounds the results that wait for a slow one


@dataclass(frozen=True)
class _Raised:
    error: Exception


def _attempt(rank: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """The result, or the error in a form that is sure to travel."""
    try:
        return function(*arguments)
    except (CloudhpcError, OSError) as error:
        return _Raised(error)
    except Exception:
        return _Raised(RuntimeError(f"rank {rank} failed:\n{traceback.format_exc()}"))


def _unwrapped(outcome: Any) -> Any:
    if isinstance(outcome, _Raised):
        raise outcome.error
    return outcome


class _Worker:
    """Makes its work function at first use, on the thread that runs it: thread counts are per thread."""

    def __init__(self, make_work: Callable[[Share], Work], share: Share) -> None:
        self.make_work, self.share = make_work, share
        self.work: Work | None = None

    def __call__(self, group: Sequence[Any]) -> list[Any]:
        if self.work is None:
            if self.share.threads:
                _native.set_threads(self.share.threads)
            self.work = self.make_work(self.share)
        return self.work(group)


class Queue:
    """One process on its own. `start` gives this or its MPI form."""

    ranks = 1

    def lead(self, plan: Callable[[], Result]) -> Result:
        """Run `plan` on rank 0 while the others serve its `map` calls. All return its result, or raise."""
        return plan()

    def map(
        self, make_work: Callable[[Share], Work[Item, Result]], items: Sequence[Item], largest_group: int = 1
    ) -> Iterator[Result]:
        """Each item's result, in order. `make_work` must pickle, and is called once on each rank."""
        worker = _Worker(make_work, Share())
        for group in self._groups(items, largest_group):
            yield from worker(group)

    def _groups(self, items: Sequence[Item], largest: int) -> Iterator[Sequence[Item]]:
        """Groups shrink towards the end, so that the ranks finish together."""
        start = 0
        while start < len(items):
            size = min(largest, max(1, (len(items) - start) // (3 * self.ranks - 2)))
            yield items[start : start + size]
            start += size


class _MpiQueue(Queue):
    def __init__(self, world: Any) -> None:
        from mpi4py.util import pkl5

        self.comm = pkl5.Intracomm(world.Dup())  # pkl5 sends arrays without a copy, and past 2 GiB
        self.rank, self.ranks = world.rank, world.size
        self.share = share_of(world)
        self.busy: dict[int, int] = {}  # rank: the number of its group
        self.own_thread = ThreadPoolExecutor(1)
        self.own_group: Future[Any] = Future()

    def lead(self, plan: Callable[[], Result]) -> Result:
        try:
            if self.rank:
                outcome = self._serve()
            else:
                outcome = _attempt(0, plan)
                while self.busy:
                    self._collect()
                self._announce("stop", outcome)
        except BaseException as error:  # an interrupt, or MPI itself: the others would wait for ever
            if isinstance(error, Exception):
                traceback.print_exc()
            sys.stderr.flush()
            self.comm.Abort(2 if isinstance(error, Exception) else 130)
        self.own_thread.shutdown()
        self.comm.Free()
        return _unwrapped(outcome)

    def map(
        self, make_work: Callable[[Share], Work[Item, Result]], items: Sequence[Item], largest_group: int = 1
    ) -> Iterator[Result]:
        if not items:
            return
        self._announce("start", make_work)
        worker = _Worker(make_work, self.share)
        groups = list(self._groups(items, largest_group))
        idle = list(range(self.ranks))
        finished: dict[int, list[Result]] = {}
        sent = 0
        for number in range(len(groups)):
            while True:
                while idle and sent < min(len(groups), number + GROUPS_AHEAD * self.ranks):
                    self._hand(idle.pop(), sent, groups[sent], worker)
                    sent += 1
                if number in finished:
                    break
                rank, done, outcome = self._collect()
                finished[done] = _unwrapped(outcome)
                idle.append(rank)
            yield from finished.pop(number)

    def _hand(self, rank: int, number: int, group: Sequence[Any], worker: _Worker) -> None:
        self.busy[rank] = number
        if rank:
            self.comm.send(group, dest=rank)
        else:
            self.own_group = self.own_thread.submit(_attempt, 0, worker, group)

    def _collect(self) -> tuple[int, int, Any]:
        """The next rank to finish, its group's number, and the outcome."""
        status = launcher.import_mpi().Status()
        while not (0 in self.busy and self.own_group.done()):
            if self.comm.Iprobe(status=status):
                return status.source, self.busy.pop(status.source), self.comm.recv(source=status.source)
            wait([self.own_group if 0 in self.busy else Future()], timeout=POLL_SECONDS)
        return 0, self.busy.pop(0), self.own_group.result()

    def _announce(self, word: str, payload: Any) -> None:
        for rank in range(1, self.ranks):
            self.comm.send(word, dest=rank)
        self.comm.bcast(payload)

    def _serve(self) -> Any:
        while True:
            while not self.comm.Iprobe(source=0):
                time.sleep(POLL_SECONDS)
            match self.comm.recv(source=0):
                case "stop":
                    return self.comm.bcast(None)
                case "start":
                    worker = _Worker(self.comm.bcast(None), self.share)
                case group:
                    self.comm.send(_attempt(self.rank, worker, group), dest=0)


def start() -> Queue:
    """Collective under MPI."""
    world = launcher.join()
    return Queue() if world is None else _MpiQueue(world)
