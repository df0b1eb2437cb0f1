import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import cloudhpc
from cloudhpc import CloudhpcError
from tests.analysis.conftest import write_atlas
from tests.analysis.test_neighbors import BOXES
from tests.pipeline.launch import run


def weather(times, lat, lon):
    random = np.random.default_rng(0)
    axes = {
        "time": times,
        "level": [500, 850, 1000],
        "latitude": np.array(lat, float),
        "longitude": np.array(lon, float),
    }
    shape = [len(axis) for axis in axes.values()]
    fields = {
        "clwc": 1e-4 * random.random(shape),
        "cc": random.uniform(-1, 1, shape).clip(0),
        "r": 100 * random.random(shape),
    }
    return xr.Dataset({name: (list(axes), values) for name, values in fields.items()}, axes)


def as_old_service(data, path):
    """Packed, with its later half preliminary."""
    final = data.time < data.time[len(data.time) // 2]
    split = xr.concat([data.where(final), data.where(~final)], pd.Index([1, 5], name="expver")).transpose("time", ...)
    packing = {
        name: {"dtype": "i2", "scale_factor": data[name].max().item() / 32000, "_FillValue": -32767} for name in data
    }
    split.to_netcdf(
        path, format="NETCDF3_64BIT", encoding=packing | {"time": {"units": "hours since 1900-01-01", "dtype": "i4"}}
    )


def as_new_service(data, path):
    data = data.astype("f4").sortby("level", ascending=False).rename(time="valid_time", level="pressure_level")
    data.assign_coords(number=0, expver=("valid_time", ["0001"] * len(data.valid_time))).to_netcdf(path)


@pytest.mark.parametrize("save", [as_old_service, as_new_service])
def test_each_patch_takes_the_nearest_value_or_none(patches, scattered, tmp_path, save, caplog):
    era5 = weather(
        pd.date_range("2003-12-01", "2003-12-20", freq="3h"), np.arange(1, -3, -0.5), np.arange(178, 182, 0.5)
    )
    (tmp_path / "era5").mkdir()
    for name, half in (("early", slice(70)), ("late", slice(70, None))):
        own = era5.isel(time=half)
        save(own if name == "early" else own.assign_coords(longitude=own.longitude - 360), tmp_path / f"era5/{name}.nc")
    data = cloudhpc.profiles(scattered, tmp_path / "era5", tmp_path / "p.nc").data

    rows = patches.assign(lon=patches.lon % 360).query("label > 0 and lat <= 1 and 178 <= lon <= 181.5")
    rows = rows[rows.time.between("2003-11-30 22:30", "2003-12-20 01:30")].to_xarray()
    values = era5.sel(time=rows.time, latitude=rows.lat, longitude=rows.lon, method="nearest").groupby(rows.label)
    assert data.r_patches.sum() == rows.sizes["index"]
    assert "ERA5 doesn't cover them" in caplog.text
    for name in era5:
        assert_allclose(data[name], values.mean()[name].transpose("label", "level"), 1e-3)
        assert_allclose(data[f"{name}_std"], values.std()[name].transpose("label", "level"), 1e-3)
    assert_allclose(data.cc_q3, values.quantile(0.75, method="inverted_cdf").cc.transpose("label", "level"), atol=1e-3)


def test_a_global_grid_wraps_but_an_area_does_not(tmp_path):
    rows = pd.DataFrame(
        {"label": [1, 2], "lat": 0.0, "lon": [-1.0, 100], "time": np.datetime64("2003", "ms"), "platform": "Aqua"}
    )
    atlas = write_atlas(tmp_path / "atlas", rows)
    for name, lon, expected in (("globe", range(0, 360, 10), [1, 1]), ("area", range(-20, 30, 10), [1, 0])):
        era5 = weather(pd.date_range("2003", periods=2, freq="h"), [5, 0, -5], lon)
        as_new_service(era5, tmp_path / f"{name}.nc")
        data = cloudhpc.profiles(atlas, tmp_path / f"{name}.nc", tmp_path / f"{name}-out.nc", variables="r").data
        assert data.r_patches[:2].values.tolist() == expected
        assert_allclose(data.r[0], era5.r[0].sel(latitude=0, longitude=0), 1e-6)


def test_human_labels_beside_their_neighbours(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "boxes.csv").write_text(BOXES)
    near = cloudhpc.neighbors(*inputs, tmp_path / "n.nc", labels=tmp_path / "boxes.csv").data
    era5 = weather(pd.date_range("2020-02-01", periods=120, freq="h"), [18, 13], [-59, -54])
    as_new_service(era5, tmp_path / "era5.nc")
    run("cloudhpc", "profiles", "n.nc", "--era5", "era5.nc", "--out", "p.nc")
    data = xr.load_dataset(tmp_path / "p.nc").r.sel(pattern="Fish")
    at_patch = era5.r.values[np.arange(120), :, 1 - np.arange(120) % 2, 0]
    assert_allclose(data.sel(subset="labelled"), np.average(at_patch[[2, 3]], 0, [0.25, 1]), 1e-6)
    around = at_patch[near.patch[near.query_pattern == "Fish"]].mean(axis=1)
    assert_allclose(data.sel(subset="neighbours"), np.average(around, 0, [0.25, 1]), 1e-6)


@pytest.mark.parametrize("hour", [0, 6])
def test_monthly_sst_with_its_trend(patches, scattered, tmp_path, hour):
    time = pd.date_range("2003-05", "2021-12", freq="MS") + pd.Timedelta(hours=hour)
    sst = 300 + 3 * np.cos(time.month * np.pi / 6) + 0.5 * np.arange(len(time)) / 120
    axes = {"valid_time": time, "latitude": [2, 0, -2.0], "longitude": [176, 180, 184, 188.0]}
    field = xr.DataArray(sst.values[:, None, None] + np.zeros((3, 4)), axes, attrs={"units": "K"})
    field.where(field.longitude < 188).to_dataset(name="sst").to_netcdf(tmp_path / "sst.nc")
    data = cloudhpc.profiles(scattered, tmp_path / "sst.nc", tmp_path / "p.nc", resolution=4).data
    assert data.sst_region_trend == pytest.approx(0.5)
    assert_allclose(data.sst_trend, [[0.5, 0.5, 0.5, np.nan]] * 2)
    rows = patches[patches.label == 1]
    assert data.sst[0] == pytest.approx(pd.Series(sst, time.to_period("M"))[rows.time.dt.to_period("M")].mean())


@pytest.mark.parametrize(
    ("name", "variable", "time", "lat", "lon"),
    [
        ("old_cds_era5_reanalysis-2019-06-25T12.nc", "clwc", "2019-06-25T12:20", 38.3, 15.8),
        ("met-ecmwf-pl.nc", "r", "2019-05-31T05:40", 20, -3),
        ("new_cds_java_data_stream-oper_stepType-instant.nc", "sst", "2010-03-04T03:00", -7.8, 108.6),
    ],
)
def test_real_files(real_data, tmp_path, name, variable, time, lat, lon):
    table = f"Label,Timestamp,lat,lon\n1,{time},{lat},{lon}\n2,{time},-89,{lon}\n3,1990-01-01,{lat},{lon}\n"
    (tmp_path / "t.csv").write_text(table)
    data = cloudhpc.profiles(tmp_path / "t.csv", real_data / "era5" / name, tmp_path / "p.nc").data
    era5 = xr.load_dataset(real_data / "era5" / name)[variable]
    nearest = era5.sel({era5.dims[0]: time, "latitude": lat, "longitude": max(lon, 0)}, method="nearest").squeeze()
    assert_allclose(data[variable][0], nearest.sortby("level") if nearest.ndim else nearest, 1e-6)
    assert data[variable][1:].isnull().all()


def test_wrong_files(scattered, tmp_path):
    as_new_service(weather(pd.date_range("1999", periods=2, freq="h"), [1, 0], [0, 1]), tmp_path / "era5.nc")
    (tmp_path / "zipped.nc").write_bytes(b"PK\x03\x04")
    for source, name, settings, message in [
        (scattered, "era5.nc", {}, "no patch lies within ERA5's area and times"),
        (scattered, "era5.nc", {"variables": ["sst"]}, "only cc, clwc, r"),
        (scattered, "zipped.nc", {}, r"zipped\.nc: is not NetCDF"),
        (tmp_path / "era5.nc", "era5.nc", {}, "is not an atlas"),
    ]:
        with pytest.raises(CloudhpcError, match=message):
            cloudhpc.profiles(source, tmp_path / name, tmp_path / "p.nc", **settings)
