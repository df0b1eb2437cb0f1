import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cloudhpc
from cloudhpc import CloudhpcError
from tests.analysis.conftest import write_atlas
from tests.pipeline.launch import run


def in_cells(rows, step=1):
    return rows.assign(lat=(rows.lat // step + 0.5) * step, lon=(rows.lon.astype(float) % 360 // step + 0.5) * step)


def assert_same(found, expected):
    """`expected` has the combinations that occur."""
    assert_allclose(found.to_series().reorder_levels(expected.index.names).loc[expected.index], expected, rtol=1e-5)


@pytest.mark.parametrize(("period", "code"), [("day", "D"), ("month", "M"), ("season", "Q-NOV"), ("year", "Y")])
@pytest.mark.parametrize("against", ["labelled", "observed"])
def test_it_agrees_with_pandas_across_the_date_line(patches, scattered, tmp_path, period, code, against):
    data = cloudhpc.grid(scattered, tmp_path / "g.nc", period=period, against=against, show=[1]).data
    rows = in_cells(patches[patches.label >= (against == "labelled")])
    rows["time"] = rows.time.dt.to_period(code).dt.start_time
    place = ["time", "lat", "lon"]
    assert data.lon.values.tolist() == [177.5, 178.5, 179.5, 180.5, 181.5, 182.5]
    assert data.patches.sum() == len(rows)
    assert against in data.frequency.long_name
    assert_same(data.frequency, rows.groupby(place).label.value_counts(normalize=True))
    assert (data.frequency.notnull() == (data.patches > 0)).all()
    assert_same(data.dominant, rows.value_counts([*place, "label"]).unstack().sort_index(axis=1).idxmax(axis=1))
    cloudy = rows[rows.label > 0]
    assert_same(data.cot, cloudy.groupby(place).cot_mean.mean())
    assert_same(data.mean_cot, cloudy.groupby(["label", "lat", "lon"]).cot_mean.mean())
    assert_same(data.mean_frequency, rows.groupby(["lat", "lon"]).label.value_counts(normalize=True))
    assert_allclose(data.class_ctp_std.sel(label=slice(1, None)), cloudy.groupby("label").ctp_mean.std(ddof=0), 1e-5)


def test_isccp_classes_in_a_selection(patches, scattered, tmp_path):
    choice = {"region": (-1, 2, 179, -178), "start": 2004, "end": "2004-02", "platform": "aqua", "resolution": 0.5}
    data = cloudhpc.grid(scattered, tmp_path / "g.nc", classes="isccp", **choice).data
    rows = in_cells(patches, 0.5).query("label > 0 and lat > -1 and 179 < lon < 182 and platform == 'Aqua'")
    rows = rows[rows.time.between("2004-01-01", "2004-03-01", inclusive="left")].dropna()
    rows["label"] = 1 + np.digitize(rows.cot_mean, [3.6, 23]) + 3 * np.digitize(rows.ctp_mean, [440, 680])
    assert data.patches.sum() == len(rows)
    assert_same(data.mean_frequency, rows.groupby(["lat", "lon"]).label.value_counts(normalize=True))
    deck = data.swap_dims(label="label_name").sel(label_name="stratocumulus")
    assert 3.6 < deck.class_cot < 23
    assert deck.class_ctp > 680


@pytest.mark.parametrize("step", [0.7, 2.5, 50])
def test_poles_and_the_date_line_fall_in_a_cell(tmp_path, step):
    lat, lon = np.meshgrid([-90, 0, 90], [-180, -90, 0, 90, 180])
    rows = pd.DataFrame({"lat": lat.ravel(), "lon": lon.ravel()})
    atlas = write_atlas(tmp_path / "atlas", rows.assign(label=1, time=np.datetime64("2003", "ms"), platform="Aqua"))
    data = cloudhpc.grid(atlas, tmp_path / "g.nc", resolution=step, show=[1]).data
    assert data.patches.sum() == len(rows)
    assert data.patches.isel(lon=0).sum() == 6
    assert [data.lat_bounds.min(), data.lat_bounds.max(), data.lon_bounds.max()] == [-90, 90, 180]


def test_the_commands_write_cf(scattered, tmp_path):
    assert "Of all observed patches" in run(
        "cloudhpc", "grid", scattered, "--out", tmp_path / "g.nc", "--against", "observed"
    )
    run("cloudhpc", "export", scattered, "--out", tmp_path / "e.nc")
    strict = "compliance-checker", "-t", "cf:1.11", "-c", "strict"
    assert "All tests passed" in run(*strict, tmp_path / "g.nc")
    # That check takes any file of points for a ragged array, and crashes.
    assert "All tests passed" in run(*strict, "--skip-checks", "check_domain_variables", tmp_path / "e.nc")
    assert (tmp_path / "g.png").read_bytes().startswith(b"\x89PNG")


def test_atlases_of_one_model_add_up(patches, scattered, tmp_path):
    halves = [write_atlas(tmp_path / name, own, key=name) for name, own in patches.groupby("platform")]
    both, whole = (cloudhpc.grid(one, tmp_path / f"{i}.nc", show=[1]).data for i, one in enumerate([halves, scattered]))
    xr.testing.assert_allclose(both, whole)
    with pytest.raises(CloudhpcError, match="another model"):
        cloudhpc.grid([scattered, write_atlas(tmp_path / "other", patches, model="n")], tmp_path / "g.nc")
    with pytest.raises(CloudhpcError, match="shares 3 granules"):
        cloudhpc.grid([scattered, write_atlas(tmp_path / "again", patches)], tmp_path / "g.nc")


def test_a_repeat_reuses_and_other_work_is_kept(scattered, tmp_path):
    out = tmp_path / "g.nc"
    cloudhpc.grid(scattered, out, show=[1])
    written = out.stat().st_mtime_ns
    assert cloudhpc.grid(scattered, out, show=[2], figure=tmp_path / "two.pdf").data.period == "month"
    assert (tmp_path / "two.pdf").read_bytes().startswith(b"%PDF")
    with pytest.raises(CloudhpcError, match="period was month, now day"):
        cloudhpc.grid(scattered, out, period="day", show=[1])
    assert out.stat().st_mtime_ns == written
    (tmp_path / "g.png").write_text("mine")
    with pytest.raises(CloudhpcError, match="already exists"):
        cloudhpc.grid(scattered, out, show=[1])
    assert cloudhpc.grid(scattered, out, period="day", show=[1], overwrite=True).data.period == "day"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resolution": 0.001, "region": (-90, 90, -180, 180)}, "past the limit"),
        ({"resolution": 0}, "resolution must be"),
        ({"period": "week"}, "period must be"),
        ({"start": "01/02/2004"}, "is not a date"),
        ({"start": "2005", "end": "2004"}, "is after end"),
        ({"start": "2010"}, "none is in the chosen"),
        ({"colour": "red"}, "unknown setting"),
        ({"figure": "g.gif"}, "must end in"),
    ],
)
def test_wrong_settings(scattered, tmp_path, settings, message):
    with pytest.raises(CloudhpcError, match=message):
        cloudhpc.grid(scattered, tmp_path / "g.nc", **settings)
    assert not any(tmp_path.iterdir())


def test_a_damaged_part_is_named(patches, tmp_path):
    part = write_atlas(tmp_path / "atlas", patches) / "part-00000001.parquet"
    part.write_bytes(part.read_bytes()[:-100])
    with pytest.raises(CloudhpcError, match=r"part-00000001\.parquet: is damaged"):
        cloudhpc.grid(tmp_path / "atlas", tmp_path / "g.nc")
