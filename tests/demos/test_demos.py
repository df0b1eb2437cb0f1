import pandas as pd
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from cloudhpc.selftest import goes_demo, modis_demo
from cloudhpc.synthetic.clouds import REGIMES
from tests.pipeline.launch import run


def agreement(rows):
    return adjusted_rand_score(rows["planted"], rows["label"])


def test_the_modis_demo_recovers_its_regimes(from_wheel, tmp_path):
    output, tmp_path = run(from_wheel, "demo"), tmp_path / "demo/modis"
    assert "simulated, not satellite observations" in output
    assert "ranks: 2" in output
    rows = modis_demo.held_out(pd.read_parquet(tmp_path / "ricc/atlas"))
    assert agreement(rows) >= 0.8
    cells = rows[rows["planted"].isin([i for i, regime in enumerate(REGIMES) if "cells" in regime.name])]
    assert cells["planted"].nunique() == 2
    assert agreement(cells) >= 0.8
    assert rows["lon"].min() < -179
    assert rows["lon"].max() > 179
    assert min(Image.open(tmp_path / "ricc/granule.png").size) > 500
    assert output.rstrip().endswith("report-19-years.html")
    assert (tmp_path / "ricc/report.html").read_text().count('<img class="map"') == modis_demo.CLASSES
    assert (tmp_path / "ricc/report-19-years.html").read_text().count('<img class="trend"') == modis_demo.CLASSES


def test_the_goes_demo_recovers_its_patterns(from_git, tmp_path):
    assert "skipped: 4 (4 night)" in run(from_git, "demo", "--sensor", "goes", "--out", "out")
    for method in ("dino", "deepcluster"):
        rows = goes_demo.held_out(pd.read_parquet(tmp_path / "out" / method / "atlas"))
        assert rows["granule"].nunique() == 24
        assert agreement(rows) >= 0.7
