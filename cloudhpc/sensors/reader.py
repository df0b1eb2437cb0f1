"""Cuts granules in a child process, as a damaged file can crash or hang the library that reads it.

The child keeps one granule ahead of its parent, so decoding also overlaps with whatever the parent computes.
"""

import os
import pickle
import signal
import subprocess
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cloudhpc.errors import CloudhpcError, InputError, require
from cloudhpc.parallel.signals import STOP_SIGNALS
from cloudhpc.sensors.granules import Granule
from cloudhpc.sensors.sensor import Cut

TIMEOUT, LONGEST_TIMEOUT = 120.0, 10**6  # seconds for one granule, which usually takes under one
START = "import sys; sys.path[:] = sys.argv[1:]; from cloudhpc.sensors.reader import serve; serve()"


class Failure(NamedTuple):
    path: str
    cause: str


def require_timeout(timeout: float) -> None:
    require(0 < timeout <= LONGEST_TIMEOUT, f"timeout must be above 0 and at most {LONGEST_TIMEOUT:,}, not {timeout}")


class Reader:
    close: weakref.finalize

    def __init__(self, cut: Callable[[Granule], Cut], timeout: float, threads: int | None) -> None:
        """`cut` must pickle."""
        self.cut, self.timeout, self.threads = cut, timeout, threads
        self._start()

    def __call__(self, granules: Sequence[Granule]) -> Iterator[Cut | Failure]:
        done = 0
        while done < len(granules):
            if not self.close.alive:
                self._start()
            try:
                _send(self.child.stdin, (self.cut, self.timeout, granules[done:]))
                while done < len(granules) and self.close.alive:
                    outcome, sound = pickle.load(self.child.stdout)
                    if isinstance(outcome, Exception):
                        raise outcome
                    if not sound:
                        self.close()
                    done, self.fresh = done + 1, False
                    yield outcome
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                status = self.child.wait()
                self.close()
                # After other files, a crash may be their doing. A new child then tries again.
                if self.fresh or status == -signal.SIGALRM:
                    done += 1
                    yield self._blame(granules[done - 1], status)

    def _start(self) -> None:
        variables = {"OPENBLAS_NUM_THREADS": "1"} | ({"OMP_NUM_THREADS": str(self.threads)} if self.threads else {})
        # Schedulers and terminals signal every process. The child inherits this mask, and leaves them to us.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, [*STOP_SIGNALS, signal.SIGINT])
        try:
            pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.child: Any = subprocess.Popen(
                [sys.executable, "-c", START, *map(str, sys.path)], env=os.environ | variables, **pipes
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
        self.fresh, self.close = True, weakref.finalize(self, _end, self.child)

    def _blame(self, granule: Granule, status: int) -> Failure:
        if status == 1:  # Python's own, whatever the file
            raise CloudhpcError("the process that reads granules failed, as it says above")
        if status == -signal.SIGALRM:
            event = f"took over {self.timeout:g} s to read (--timeout)"
        else:
            event = f"crashed the reader ({signal.strsignal(-status) if status < 0 else f'status {status}'})"
        which = "it or its partner" if sum(map(bool, granule.paths)) > 1 else "it"
        return Failure(granule.path, f"{event}; {which} is probably damaged")


def serve() -> None:
    """The child. It ends with its parent's pipes, or at its own alarm, which needs no help from Python."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries may print
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with suppress(EOFError, BrokenPipeError):
        while True:
            cut, timeout, granules = pickle.load(sys.stdin.buffer)
            for granule in granules:
                signal.setitimer(signal.ITIMER_REAL, timeout)
                reply = _attempt(cut, granule)
                signal.setitimer(signal.ITIMER_REAL, 0)
                _send(replies, reply)
    os._exit(0)


def _attempt(cut: Callable[[Granule], Cut], granule: Granule) -> tuple[Cut | Failure | Exception, bool]:
    """The outcome, and whether to read on: a library that has failed may have leaked or spoiled its memory."""
    try:
        return cut(granule), True
    except InputError as error:
        return Failure(error.path, error.cause), not error.__context__
    except CloudhpcError as error:
        return error, False
    except ImportError as error:
        return CloudhpcError(f"can't read these files: {error}"), False
    except Exception as error:  # what a damaged file can make a library raise has no limit
        place = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(granule.path, f"can't be read ({type(error).__name__} in {place.name}: {error})"), False


def _send(pipe: Any, message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _end(child: subprocess.Popen) -> None:
    child.kill()
    child.communicate()
