"""Each paper's page, as typed, but on a few simulated files, in one process and with short training."""

from datetime import datetime, timedelta
from pathlib import Path

import pandas as pd
import pytest

from cloudhpc.cli.commands import app
from cloudhpc.synthetic import goes, modis
from tests.analysis.test_profiles import as_new_service, weather
from tests.test_docs import ROOT, commands


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(page):
    for words in commands(ROOT / "docs" / page):
        if words[0] != "fetch":
            short = ["--preset", "small", "--steps", "20"] * (words[0] == "train")
            assert not app([*words, *short], standalone_mode=False), words


def test_ricc():
    for number in range(12):
        start = datetime(2003 + number // 2, 7, 1, 18 + 3 * (number % 2))
        scene = modis.Scene(start, ("Terra", "Aqua")[number % 2], lat=25, lon=-130, scans=26, seed=number)
        modis.write(scene, Path("granules"))
    follow("ricc.md")
    assert set(pd.read_csv("table.csv")["Label"]) == set(range(1, 43))
    for name in ("evaluation/gallery", "evaluation/criteria", "grid", "trends", "transitions"):
        assert Path(f"{name}.png").exists()


def test_trade_cumulus():
    for number in range(8):
        scene = goes.Scene(datetime(2020, 2, 2, 14) + timedelta(minutes=20 * number), number % 4, seed=number)
        goes.write(scene, Path("scenes"))
    Path("boxes.csv").write_text("date,lon0,lat0,lon1,lat1,label\n2020-02-02,-60,10,-55,15,Sugar\n")
    Path("era5").mkdir()
    hours = pd.date_range("2020-02-02", periods=24, freq="h")
    as_new_service(weather(hours, list(range(21, 3, -1)), list(range(-61, -38))), Path("era5/day.nc"))
    follow("trade-cumulus.md")
    assert pd.read_parquet("atlas")["granule"].nunique() == 8
    for name in ("evaluation/map", "evaluation/compare", "evaluation/k", "evaluation/attention", "profiles", "path"):
        assert Path(f"{name}.png").exists()
