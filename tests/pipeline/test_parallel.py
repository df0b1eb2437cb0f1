import json
import os
import sys

import pytest

from cloudhpc.parallel.share import threads_for
from tests.pipeline.launch import run

SCRIPT = """
import json, os, pathlib, sys, time
from cloudhpc.parallel import queue

mode, flag = sys.argv[1], pathlib.Path(sys.argv[2])

def make_work(share):
    def work(items):
        if mode == "raise" and share.local_rank == 1:
            raise ZeroDivisionError("on purpose")
        if mode == f"stall {share.local_rank}":
            while not flag.exists():
                time.sleep(0.01)
        if 11 in items:
            flag.touch()
        return [(item, share.local_rank, share.threads) for item in items]
    return work

ranks = queue.start()
results = ranks.lead(lambda: list(ranks.map(make_work, range(12))))
if os.environ["PMI_RANK"] == "1":
    print(json.dumps(results))
"""


@pytest.mark.parametrize("slow", [0, 1])
def test_work_goes_to_whichever_rank_is_free(tmp_path, slow, monkeypatch):
    """The slow rank can't finish its first item until the other has done all the rest."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    output = run(sys.executable, "-c", SCRIPT, f"stall {slow}", tmp_path / "flag", ranks=2, MPIR_CVAR_NOLOCAL="0")
    items, ranks, threads = zip(*json.loads(output), strict=True)
    assert items == tuple(range(12))
    assert ranks.count(slow) == 1
    assert set(threads) == {max(1, len(os.sched_getaffinity(0)) // 2)}


def test_a_rank_that_raises_ends_them_all(tmp_path):
    output = run(sys.executable, "-c", SCRIPT, "raise", tmp_path / "flag", ranks=3, status=1)
    assert "rank 1 failed" in output
    assert "on purpose" in output


def test_separate_worlds_are_refused(tmp_path):
    launch = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0"}
    output = run("cloudhpc-label", tmp_path, "--model", "m", "--out", tmp_path / "atlas", status=2, **launch)
    assert "started 4 tasks but MPI sees 1" in output


@pytest.mark.parametrize(
    ("allowed", "expected"),
    [([range(12)] * 3, [4, 4, 4]), ([range(4), range(4, 6)], [4, 2]), ([range(2)] * 5, [1] * 5)],
)
def test_ranks_share_their_nodes_cores(allowed, expected):
    assert [threads_for(rank, list(map(set, allowed))) for rank in range(len(allowed))] == expected
