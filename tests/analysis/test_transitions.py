import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cloudhpc
from cloudhpc import CloudhpcError
from tests.analysis.conftest import write_atlas
from tests.pipeline.launch import run


def pairs_of(rows, lag, tolerance):
    rows = rows.astype({"lat": float, "lon": float})
    rows["cell"] = rows.lat // 1 * 1000 + rows.lon // 1
    rows["offset"] = np.hypot(rows.lat % 1 - 0.5, rows.lon % 1 - 0.5)
    overpasses = rows.sort_values("offset").groupby(["cell", rows.time.dt.round("h")])
    visits = overpasses.agg(at=("time", "min"), label=("label", "first")).reset_index().sort_values("at")
    later = visits.assign(at=visits["at"] - pd.Timedelta(lag or 0), next=visits.label, seen=visits["at"]).drop(
        columns="label"
    )
    rule = {"direction": "nearest"} if lag else {"allow_exact_matches": False}
    later["at"] = later["at"].astype(visits["at"].dtype)
    return pd.merge_asof(later, visits, on="at", by="cell", tolerance=pd.Timedelta(tolerance), **rule).dropna()


@pytest.mark.parametrize(("lag", "tolerance"), [("1d", "6h"), ("3h", "30min"), ("20d", "1h"), ("next", "30h")])
def test_it_agrees_with_pandas(patches, scattered, tmp_path, lag, tolerance):
    data = cloudhpc.transitions(scattered, tmp_path / "t.nc", lag=lag, tolerance=tolerance, against="observed").data
    pairs = pairs_of(patches, None if lag == "next" else lag.replace("d", "D"), tolerance)
    assert_array_equal(data["count"], pd.crosstab(pairs.label, pairs.next))
    expected = sum(
        np.outer(*(np.bincount(own[name].astype(int), minlength=5) for name in ("label", "next"))) / len(own)
        for _, own in pairs.groupby(["cell", pairs.seen.dt.month % 12 // 3])
    )
    assert_allclose(data.expected, expected / expected.sum(axis=1, keepdims=True))


def test_geography_is_not_taken_for_persistence(patches, tmp_path):
    atlas = write_atlas(tmp_path / "atlas", patches.assign(label=1 + (patches.lat > 0)))
    data = cloudhpc.transitions(atlas, tmp_path / "t.nc").data.sel(label=1, next=1)
    assert [data.probability, data.expected, data.expected_pooled] == pytest.approx([1, 1, 0.5], abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lag": "1"}, "not a duration"),
        ({"lag": "1m"}, "not a duration"),
        ({"lag": "1h", "tolerance": "2h"}, "longer than its tolerance"),
        ({"lag": "10h"}, "no cell was seen again"),
        ({"show": [9]}, "no class 9"),
    ],
)
def test_wrong_settings(scattered, tmp_path, settings, message):
    with pytest.raises(CloudhpcError, match=message):
        cloudhpc.transitions(scattered, tmp_path / "t.nc", **settings)


def test_a_site_is_followed_through_its_own_day(inputs, tmp_path):
    store, model = inputs
    words = "--model", model, "--day", "2020-02-02", "--site", 13.2, -59.4, "--max-patches", 20
    run("cloudhpc", "transitions", store, "--out", tmp_path / "p.nc", *words)
    data = xr.load_dataset(tmp_path / "p.nc")
    assert data.visit_patch.values.tolist() == list(range(28, 52, 2))  # midnight there is 03:56 UTC
    assert data.map_x.sel(patch=data.visit_patch).notnull().all()
    with pytest.raises(CloudhpcError, match="run from 2020-01-31 to 2020-02-05"):
        cloudhpc.site_path(store, model, tmp_path / "q.nc", day="2021-01-01", site=(13, -59))
    refused = run("cloudhpc", "transitions", store, "--out", tmp_path / "q.nc", *words, "--lag", "1d", status=2)
    assert refused == "Error: --lag is not for --day\n"
