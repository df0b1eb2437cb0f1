"""SIGKILL at random moments, with another number of ranks each time. --kills sets how often."""

import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import h5py
import pandas as pd
import pytest

import cloudhpc
from cloudhpc.store.run import Run
from tests.cluster.slurm import wait_until
from tests.pipeline.launch import command, environment, run
from tests.pipeline.test_patches import assert_same_store
from tests.training.tiny import learned, train

# Commits come often, so that many kills fall inside one.
CLOUDHPC = "from cloudhpc.store import journal; journal.LONGEST_WAIT = 0.05; from cloudhpc.cli.main import main; main()"
DINO = {"steps": 400, "checkpoint_minutes": 0, "stop_on_collapse": False, "learning_rate": 1e-4}
TRAIN = f"import sys; from tests.training.tiny import train; train('dino', *sys.argv[1:], **{DINO})"


def family(pid):
    with suppress(OSError):
        children = " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children"))
        return [pid, *(member for child in children.split() for member in family(int(child)))]
    return []


def alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def files(folder):
    return {(parent, name) for parent, _, names in os.walk(folder) for name in names}


def kill_once(words, ranks, folder, chance, most_changes):
    """After a random number of changes to the output's files. Returns whether it was still running."""
    process = subprocess.Popen(command(*words, ranks=ranks), env=environment(), stdin=subprocess.DEVNULL)
    seen, changes = files(folder), chance.randint(1, most_changes)
    while changes and process.poll() is None:
        time.sleep(0.001)
        before, seen = seen, files(folder)
        changes -= seen != before
    time.sleep(chance.choice([0, 0, chance.uniform(0, 0.3)]))
    members = family(process.pid) if process.poll() is None else []
    # The whole job, or one rank: mpirun's child is its proxy, whose children are the ranks.
    proxied = ranks and len(members) > 2 and chance.random() < 0.5
    for pid in [members[2]] if proxied else members:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    status = process.wait(timeout=60)
    wait_until(lambda: not any(map(alive, members)), 60)
    assert members or status == 0
    return status != 0


@pytest.fixture
def survives(request, tmp_path):
    """Kills a command, asking `committed` each time what is safe, and `check` about each finished output."""

    def go(words, committed, check, most_changes):
        chance, ranks, kills, safe = random.Random(0), itertools.cycle([2, None, 3]), 0, set()
        while kills < request.config.getoption("kills"):
            if kill_once(words, next(ranks), tmp_path, chance, most_changes):
                kills, before, safe = kills + 1, safe, committed()
                assert before <= safe
            else:
                check()
                shutil.rmtree(tmp_path)
                safe = set()
        run(*words)
        check()

    return go


def keys_in(journal):
    parts = [journal / "_granules" / part.name for part in journal.glob("part-*")]
    keys = [key for part in parts for key in pd.read_parquet(part)["key"]]
    assert len(keys) == len(set(keys))
    return set(keys)


def test_labelling(survives, long_archive, model, long_atlas, tmp_path):
    def check():
        for table in ("", "_clear", "_granules"):
            found, expected = (pd.read_parquet(folder / table) for folder in (tmp_path, long_atlas))
            pd.testing.assert_frame_equal(found, expected, check_exact=True)

    words = [sys.executable, "-c", CLOUDHPC, "label", long_archive, "--model", model, "--out", tmp_path]
    survives(words, lambda: keys_in(tmp_path), check, most_changes=30)


def test_cutting(survives, long_archive, work, tmp_path):
    out, expected = tmp_path / "p.h5", work / "long.h5"
    cloudhpc.patches(long_archive, expected)

    def committed():
        if not out.exists():
            return keys_in(tmp_path / "p.h5.partial")
        with h5py.File(out) as file:
            return set(file["_granules/key"].asstr())

    words = [sys.executable, "-c", CLOUDHPC, "patches", long_archive, "--out", out]
    survives(words, committed, lambda: assert_same_store(out, expected), most_changes=150)


def test_training(survives, textures, work, tmp_path):
    start, expected = (learned(train("dino", textures, work / str(n), **DINO | {"steps": n})) for n in (0, 400))
    found = Run(tmp_path)

    def check():
        assert (learned(found) - expected).norm() < 1e-3 * (expected - start).norm()
        assert [json.loads(line)["step"] for line in found.metrics.read_text().splitlines()] == [*range(20, 401, 20)]

    words = [sys.executable, "-c", TRAIN, textures, tmp_path]
    survives(
        words, lambda: set(range(found.load()["step"] if found.checkpoint.exists() else 0)), check, most_changes=10
    )
