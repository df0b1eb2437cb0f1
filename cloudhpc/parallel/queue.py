"""The work queue. Rank 0 plans, hands out work as ranks come free, and alone touches the output.

Rank 0 does its own share of the work on a second thread, so that it answers the others at once.
"""

import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Protocol

from cloudhpc import _native
from cloudhpc.errors import CloudhpcError, Stopped
from cloudhpc.parallel import launcher
from cloudhpc.parallel.share import Share, share_of
from cloudhpc.parallel.signals import StopRequest, stop_requests

type Work[Item, Result] = Callable[[Sequence[Item]], list[Result]]

POLL_SECONDS = 0.002  # MPI's blocking calls spin, and would take a core from the work
GROUPS_AHEAD = 8  # per rank: bounds the results that wait for a slow one


class Items[Item](Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, some: slice, /) -> Sequence[Item]: ...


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

    def __init__(self, make_work: Callable[[Share], Work], share: Share, stop_asked: StopRequest) -> None:
        self.make_work, self.share, self.stop_asked = make_work, share, stop_asked
        self.work: Work | None = None

    def stop_if_asked(self) -> None:
        if self.stop_asked:
            raise Stopped("Saved what is done and stopped, as asked. Repeat the command to go on")

    def __call__(self, group: Sequence[Any]) -> list[Any]:
        self.stop_if_asked()
        if self.work is None:
            if self.share.threads:
                _native.set_threads(self.share.threads)
            self.work = self.make_work(self.share)
        return self.work(group)


class Queue:
    """One process on its own. `start` gives this or its MPI form."""

    ranks, share = 1, Share()

    def lead[Result](self, plan: Callable[[], Result]) -> Result:
        """Run `plan` on rank 0 while the others serve its `map` calls. All return its result, or raise."""
        return plan()

    def map[Item, Result](
        self, make_work: Callable[[Share], Work[Item, Result]], items: Items[Item], largest_group: int = 1
    ) -> Iterator[Result]:
        """Each item's result, in order. `make_work` must pickle, and is called once on each rank.

        A request to stop, at any rank, raises `Stopped`.
        """
        with stop_requests() as stop_asked:
            yield from self._results(_Worker(make_work, self.share, stop_asked), self._groups(items, largest_group))

    def _results(self, worker: _Worker, groups: Iterator[Sequence[Any]]) -> Iterator[Any]:
        for group in groups:
            yield from worker(group)

    def _groups[Item](self, items: Items[Item], largest: int) -> Iterator[Sequence[Item]]:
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

    def lead[Result](self, plan: Callable[[], Result]) -> Result:
        try:
            if self.rank:
                with stop_requests() as stop_asked:
                    outcome = self._serve(stop_asked)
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

    def _results(self, worker: _Worker, groups: Iterator[Sequence[Any]]) -> Iterator[Any]:
        self._announce("start", worker.make_work)
        idle, sent, given = list(range(self.ranks)), 0, 0
        finished: dict[int, Any] = {}
        while True:
            while idle and sent < given + GROUPS_AHEAD * self.ranks and (group := next(groups, None)):
                self._hand(idle.pop(), sent, group, worker)
                sent += 1
            if given in finished:
                yield from _unwrapped(finished.pop(given))
                given += 1
            elif self.busy:
                rank, number, outcome = self._collect(worker.stop_if_asked)
                finished[number] = outcome
                idle.append(rank)
                if isinstance(outcome, _Raised):  # it is raised in its turn, so that earlier results are kept
                    groups = iter(())
            else:
                return

    def _hand(self, rank: int, number: int, group: Sequence[Any], worker: _Worker) -> None:
        self.busy[rank] = number
        if rank:
            self.comm.send(group, dest=rank)
        else:
            self.own_group = self.own_thread.submit(_attempt, 0, worker, group)

    def _collect(self, meanwhile: Callable[[], None] = lambda: None) -> tuple[int, int, Any]:
        """The next rank to finish, its group's number, and the outcome."""
        status = launcher.import_mpi().Status()
        while not (0 in self.busy and self.own_group.done()):
            if self.comm.Iprobe(status=status):
                return status.source, self.busy.pop(status.source), self.comm.recv(source=status.source)
            meanwhile()
            wait([self.own_group if 0 in self.busy else Future()], timeout=POLL_SECONDS)
        return 0, self.busy.pop(0), self.own_group.result()

    def _announce(self, word: str, payload: Any) -> None:
        for rank in range(1, self.ranks):
            self.comm.send(word, dest=rank)
        self.comm.bcast(payload)

    def _serve(self, stop_asked: StopRequest) -> Any:
        while True:
            while not self.comm.Iprobe(source=0):
                time.sleep(POLL_SECONDS)
            match self.comm.recv(source=0):
                case "stop":
                    return self.comm.bcast(None)
                case "start":
                    worker = _Worker(self.comm.bcast(None), self.share, stop_asked)
                case group:
                    self.comm.send(_attempt(self.rank, worker, group), dest=0)


def start() -> Queue:
    """Collective under MPI."""
    world = launcher.join()
    return Queue() if world is None else _MpiQueue(world)
