import ctypes
import os
import signal

import pytest

from cloudhpc.errors import InputError
from cloudhpc.sensors.granules import Granule
from cloudhpc.sensors.reader import Failure, Reader

read_so_far = []


def misbehave(granule):
    """As its name says. Returns the process's id."""
    read_so_far.append(granule.key)
    match granule.key:
        case "crash":
            ctypes.string_at(0)
        case "spin":
            sum(range(10**15))  # in C, holding the interpreter's lock
        case "victim" if len(read_so_far) > 1:
            os.abort()
        case "raise":
            raise ValueError("absurd")
        case "refuse":
            raise InputError("refuse", "has no partner")
        case "signals":
            for number in (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT):
                os.kill(os.getpid(), number)
        case "print":
            os.write(1, b"noise")
    return os.getpid()


def read(*keys, timeout=60):
    return list(Reader(misbehave, timeout, 1)([Granule(key, "", (key,)) for key in keys]))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("crash", "crashed the reader (Segmentation fault)"), ("spin", "took over 1 s"), ("raise", "ValueError")],
)
def test_a_fault_costs_one_granule(fault, cause):
    before, failure, after = read("good", fault, "good", timeout=1)
    assert failure.path == fault
    assert cause in failure.cause
    assert len({before, after, os.getpid()}) == 3


def test_a_granule_is_not_blamed_for_an_earlier_ones_damage():
    assert not any(isinstance(outcome, Failure) for outcome in read("good", "victim"))


def test_one_child_reads_on_through_refusals_signals_and_noise_and_ends_with_its_reader():
    refusal, *children = read("refuse", "signals", "print", "good")
    assert refusal == ("refuse", "has no partner")
    (child,) = set(children)
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)
