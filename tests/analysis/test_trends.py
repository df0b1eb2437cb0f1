from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from statsmodels.stats.multitest import multipletests

import cloudhpc
from cloudhpc.analysis.regression import Regression
from cloudhpc.synthetic import record
from tests.pipeline.launch import run

PLANTED = record.Climate(4, (-35, -15, -120, -100), trend=0.35, coverage=0.45)
GAPS = (("2005-03-01", "2005-10-20"), ("2016-11-10", "2017-03-01"))
UNEVEN = {"start": "2003-08-10", "stop": "2022-04-01", "gaps": GAPS, "aqua_from": "2011-06-01", "aqua_bias": 0.15}


@pytest.fixture(autouse=True)
def whole_slices(small_pieces, monkeypatch):
    monkeypatch.setattr("cloudhpc.analysis.record.ROWS_AT_A_TIME", 500_000)


def test_planted_trends_and_transitions_are_recovered(tmp_path):
    record.write(PLANTED, tmp_path / "atlas")
    assert "significant, at a false-discovery rate of 0.05" in run(
        "cloudhpc", "trends", tmp_path / "atlas", "--out", tmp_path / "t.nc"
    )
    data = cloudhpc.trends(tmp_path / "atlas", tmp_path / "t.nc").data
    planted = (100 * PLANTED.slopes() / PLANTED.means()).T.reshape(data.trend.shape)
    assert (data.trend.values * planted).sum() / (planted**2).sum() == pytest.approx(1, abs=0.04)
    assert ((data.trend_low <= planted) & (planted <= data.trend_high)).mean() == pytest.approx(0.95, abs=0.02)
    found = data.significant.values == 1
    assert found[np.abs(planted) > 30].mean() > 0.7
    assert (planted[found] == 0).mean() < 0.08
    tested = data.p_value.values.ravel()
    assert_allclose(data.q_value.values.ravel(), multipletests(tested, method="fdr_bh")[1], rtol=1e-4)
    assert_allclose(data.region_trend, 100 * PLANTED.slopes().sum(0) / PLANTED.means().sum(0), atol=1)
    checked = run("compliance-checker", "-t", "cf:1.11", "-c", "strict", tmp_path / "t.nc")
    assert "All tests passed" in checked

    # Whatever is drawn afresh keeps each cell at its planted frequencies.
    means, memory = PLANTED.means(), PLANTED.memory()
    matrix = memory + means.T @ (means - means @ memory) / means.sum(axis=0)[:, None]
    moves = cloudhpc.transitions(tmp_path / "atlas", tmp_path / "m.nc").data
    assert_allclose(moves.probability, matrix, atol=0.015)


def test_seasons_gaps_and_a_second_platform_make_no_trend(tmp_path):
    record.write(replace(PLANTED, trend=0, **UNEVEN), tmp_path / "atlas")
    data = cloudhpc.trends(tmp_path / "atlas", tmp_path / "t.nc", against="observed", show=[1]).data
    assert data.p_value.count() == 5 * 400
    assert not data.significant.any()
    assert (data.p_value < 0.05).mean() == pytest.approx(0.05, abs=0.015)
    assert np.abs(data.region_trend).max() < 1.5

    rows = pd.read_parquet(tmp_path / "atlas", columns=["time", "label"])
    yearly = (rows.label == 4).groupby(rows.time.dt.year).mean()
    assert 1000 * np.polyfit(yearly.index, yearly, 1)[0] / yearly.mean() > 10  # what a plain fit makes of it


def test_the_regression_agrees_with_statsmodels():
    random, months = np.random.default_rng(0), np.arange("2003-04", "2020-08", dtype="datetime64[M]")
    weights = random.integers(0, 9, (len(months), 2, 3)).astype(float)
    weights[:70, 1], weights[100:120], weights[60:, :, 2] = 0, 0, 0
    values = random.normal(5, 1, (len(months), 2, 1, 3)) + np.linspace(0, 1, len(months))[:, None, None, None]
    regression = Regression(months, 2, 1, 3)
    for own, value in zip(weights, values, strict=True):
        regression.add(own, own[:, None] * value)
    found = regression.solve()
    assert np.isnan(found.cells.slope[0, 2])  # seen in too few years
    for fit, place, cells in ((found.cells, 0, [0]), (found.cells, 1, [1]), (found.pooled, 0, [0, 1, 2])):
        month, platform, cell = np.nonzero(weights * np.isin(range(3), cells))
        levels = pd.get_dummies(month % 12 + 12 * platform + 24 * cell).to_numpy(float)
        waves = np.cos(np.pi * np.outer((month + 0.5) / len(months), range(2, 11)))
        line, full = (
            sm.WLS(values[month, platform, 0, cell], np.column_stack(terms), weights[month, platform, cell]).fit()
            for terms in ([month / 120, levels], [month / 120, levels, waves])
        )
        assert fit.slope[0, place] == pytest.approx(line.params[0])
        assert fit.freedom[0, place] == 9
        assert fit.error[0, place] == pytest.approx(line.bse[0] * np.sqrt((line.ssr - full.ssr) / 9 / line.scale))


def test_a_grid_too_fine_for_memory_is_refused():
    with pytest.raises(cloudhpc.CloudhpcError, match="past the limit of 16"):
        Regression(np.arange("2003", "2022", dtype="datetime64[M]"), 2, 4, 6_000_000)


def test_a_short_record_is_refused(scattered, tmp_path):
    with pytest.raises(cloudhpc.CloudhpcError, match="5 calendar years, and these are from 2"):
        cloudhpc.trends(scattered, tmp_path / "t.nc")
