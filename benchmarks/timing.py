"""Rivals take turns, so that a busy moment on the machine falls on all of them."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

HEADER = "| Job | cloudhpc | Peer | Peer's time | Ratio |\n|---|---|---|---|---|"

Times = dict[str, list[float]]


def race(rivals: Mapping[str, Callable[[], object]], rounds: int, settle: float = 0) -> Times:
    """With `settle` seconds, each turn waits for the last rival's threads to stop spinning, and wakes its own."""
    times: Times = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, rival in rivals.items():
            if settle:
                time.sleep(settle)
                rival()
            start = time.perf_counter()
            rival()
            times[name].append(time.perf_counter() - start)
    return times


def spread(seconds: list[float]) -> str:
    """The median, then the least and the most."""
    scale, unit = (1, "s") if statistics.median(seconds) >= 1 else (1000, "ms")
    middle, low, high = (f"{float(f'{summary(seconds) * scale:.3g}'):,g}" for summary in (statistics.median, min, max))
    return f"{middle} {unit} ({low}-{high})"


def report(job: str, times: Times, ours: str = "cloudhpc") -> None:
    """One line of the table, against the fastest peer."""
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    peer = min(medians.keys() - {ours}, key=medians.__getitem__)
    ratio = medians[peer] / medians[ours]
    print(f"| {job} | {spread(times[ours])} | {peer} | {spread(times[peer])} | {ratio:.1f}x |", flush=True)


def cost(words: Sequence[object], folder: Path) -> str:
    """The time and peak memory of a cloudhpc command, run in `folder`."""
    # A child's peak starts at its parent's size, so a small process stands between.
    measure = "import os, sys; _, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); "
    measure += "print(usage.ru_maxrss); sys.exit(bool(status))"
    command = [sys.executable, "-c", measure, sys.executable, "-m", "cloudhpc", *map(str, words)]
    start, output = time.perf_counter(), subprocess.check_output(command, cwd=folder)
    return f"{time.perf_counter() - start:.1f} s, {int(output.split()[-1]) / 2**20:.2f} GiB"
