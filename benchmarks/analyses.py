"""The analyses at full size, and whether trends' intervals and discoveries keep their stated rates.

python -m benchmarks.analyses [--only scale sweep calibration]
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn import datasets, metrics

from benchmarks.timing import HEADER, cost, race, report
from cloudhpc.analysis.record import open_record
from cloudhpc.analysis.selection import Selection
from cloudhpc.analysis.sources import find_source
from cloudhpc.analysis.sweep import partitions
from cloudhpc.analysis.trends import find_trends
from cloudhpc.clustering.scores import scores
from cloudhpc.store.files import build_once
from cloudhpc.synthetic import record

AICCA_SIZED = record.Climate(42, (-65, 65, -180, 180), coverage=0.388)
SMALL = record.Climate(4, (-35, -15, -120, -100), trend=0.35, coverage=0.45)
GAPS = (("2005-03-01", "2005-10-20"), ("2016-11-10", "2017-03-01"))
UNEVEN = replace(SMALL, start="2003-08-10", stop="2022-04-01", gaps=GAPS, aqua_from="2011-06-01", aqua_bias=0.15)
CLIMATES = {
    "Planted trends": SMALL,
    "Planted trends, uneven record": UNEVEN,
    "No trend, uneven record": replace(UNEVEN, trend=0),
    "The same, with slower and stronger weather": replace(UNEVEN, trend=0, weather=0.15, persistence=0.85),
}


def scale(data: Path) -> None:
    """Each command as a whole process."""
    build_once(atlas := data / "aicca-sized", lambda aside: record.write(AICCA_SIZED, aside))
    with open_record(find_source(atlas), Selection()) as whole:
        print(f"{whole.days.sum():,} rows")
    for words in (["grid"], ["grid", "--period", "day"], ["trends"], ["transitions"], ["export"]):
        with tempfile.TemporaryDirectory(dir=data) as folder:
            print(*words, cost([*words, atlas.absolute(), "--out", "out.nc"], Path(folder)), flush=True)


def sweep(rows: int = 51_000, features: int = 384) -> None:
    x = datasets.make_blobs(rows, features, centers=7, cluster_std=25, random_state=0)[0].astype(np.float32)
    start = time.perf_counter()
    labellings = partitions(torch.from_numpy(x), range(2, 21), "ward")
    print(f"Ward's tree and its 19 cuts, which both sides are given: {time.perf_counter() - start:.0f} s\n{HEADER}")

    def one_by_one(labels: np.ndarray) -> tuple[float, float, float]:
        distortion = sum(x[labels == one].var(axis=0, dtype=float).sum() * (labels == one).sum() for one in set(labels))
        return distortion, metrics.silhouette_score(x, labels), metrics.calinski_harabasz_score(x, labels)

    found: dict[str, np.ndarray] = {}
    rivals = {
        "cloudhpc": lambda: found.update(ours=np.transpose(scores(x, labellings))),
        "scikit-learn for each k": lambda: found.update(theirs=np.array([one_by_one(one) for one in labellings])),
    }
    report(f"Three scores, {rows:,} x {features}, k 2 to 20", race(rivals, 1))
    np.testing.assert_allclose(found["ours"], found["theirs"], rtol=1e-4, atol=1e-6)


def calibration(atlases: int) -> None:
    for name, climate in CLIMATES.items():
        outcomes = []
        for seed in range(1, 1 + (atlases // 5 if climate.trend else atlases)):
            with tempfile.TemporaryDirectory() as folder:
                record.write(replace(climate, seed=seed), Path(folder))
                with open_record(find_source(folder), Selection()) as rows:
                    data = find_trends(rows, rows.cells(1))
            planted = (100 * climate.slopes() / climate.means()).T.reshape(data["trend"].shape)
            found, trend = data["significant"].values == 1, data["trend"].values
            covered = (data["trend_low"].values <= planted) & (planted <= data["trend_high"].values)
            false_share = (found & (planted == 0)).sum() / max(1, found.sum())
            gain = (trend * planted).sum() / ((planted**2).sum() or np.nan)
            outcomes.append([covered.mean(), false_share, gain, found.sum()])
        coverage, false_share, gain, discoveries = np.mean(outcomes, axis=0)
        print(
            f"{name}: {len(outcomes)} atlases, coverage {coverage:.1%}, false-discovery rate {false_share:.1%}, "
            f"found over planted {gain:.3f}, {discoveries:.2f} discoveries in each",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=(parts := ["scale", "sweep", "calibration"]), nargs="+", default=parts)
    parser.add_argument("--data", type=Path, default=Path("bench-data"), help="where the 4 GB atlas is kept")
    parser.add_argument("--atlases", type=int, default=100, help="with no trend, for each climate")
    arguments = parser.parse_args()
    jobs = {
        "scale": lambda: scale(arguments.data),
        "sweep": sweep,
        "calibration": lambda: calibration(arguments.atlases),
    }
    for part in arguments.only:
        jobs[part]()
