"""Simulated granules in the real format, against the plain reading."""

import copy
import shutil
import subprocess
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyhdf.SD import SD

from cloudhpc.errors import InputError
from cloudhpc.sensors.modis import names
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.modis.geolocation import utc
from cloudhpc.sensors.paths import Paths
from cloudhpc.synthetic.modis import Scene, simulate, write
from cloudhpc.synthetic.swath import swath
from tests.sensors import reference

SCENE = Scene(datetime(2019, 7, 1, 18), scans=39, land=0.1)
EMISSIVE, SOLAR = "EV_1KM_Emissive", "EV_500_Aggr1km_RefSB"


@pytest.fixture(scope="module")
def simulated():
    return simulate(SCENE)


@pytest.fixture
def products(simulated):
    return copy.deepcopy(simulated)


def cut(paths, **rules):
    (granule,) = names.pair(Paths.of(map(str, paths)))
    return Modis(**rules).cut(granule)


def corners(columns):
    return list(zip(columns["row"].tolist(), columns["col"].tolist(), strict=True))


def assert_equals_plain_reading(paths, **rules):
    found = cut(paths, **rules)
    rules["least_cloud"] = rules.pop("min_cloud_fraction", 0.3)
    pixels, rows, clear = reference.read(*paths[:2], **rules)
    assert len(rows) > 5
    assert_allclose(found.pixels, pixels, rtol=1e-6)
    for name in rows:
        assert_allclose(found.columns[name], rows[name], rtol=1e-7, atol=1e-9, err_msg=name)
    assert corners(found.clear) == clear
    return found


def test_a_full_size_granule(tmp_path):
    scene = replace(SCENE, scans=204, night=0.15, platform="Aqua", seed=3)
    found = assert_equals_plain_reading(write(scene, tmp_path))
    assert found.dropped["land"] == 15
    assert found.dropped["invalid pixels"] == 18
    assert found.dropped["too clear"] > 0
    assert len(found.pixels) + sum(found.dropped.values()) == 150


@pytest.mark.parametrize(
    "rules", [{}, {"size": 96, "stride": 50, "stored_size": 32}, {"stored_size": 128, "min_cloud_fraction": 0.5}]
)
def test_the_rules_are_settings(tmp_path, products, rules):
    assert_equals_plain_reading(write(SCENE, tmp_path, products), **rules)


def test_one_pixel_decides(tmp_path, products):
    before = corners(cut(write(SCENE, tmp_path, products)).columns)
    mask = products["06_L2"]["Cloud_Mask_1km"][0].view(np.uint8)[..., 0]
    emissive, solar = (products["021KM"][name][0] for name in (EMISSIVE, SOLAR))
    last = [(row + 127, col + 127) for row, col in before]
    mask[last[0]] = 0  # fill, which looks like cloudy water
    mask[last[1]] |= 0b0100_0000  # coast
    emissive[10][last[2]] = 32768  # band 31, and not a named code
    solar[3][last[3]] = 65533
    solar[2][last[4]] = 65531  # band 5, which Terra doesn't use
    emissive[10][last[5]] = 32767
    found = assert_equals_plain_reading(write(SCENE, tmp_path, products))
    assert corners(found.columns) == before[4:]


def test_retrievals_out_of_range_or_absent(tmp_path, products):
    products["06_L2"]["Cloud_Optical_Thickness"][0][::3] = 15001
    products["06_L2"]["Cloud_Water_Path"][0][:] = -9999  # so it is never written
    found = assert_equals_plain_reading(write(SCENE, tmp_path, products))
    assert np.isnan(found.columns["cwp_mean"]).all()


def test_thinned_bands_are_found_by_name(tmp_path, products):
    counts, attributes = products["021KM"][EMISSIVE]
    kept = [10, 0, 7, 8]
    attributes |= {key: attributes[key][kept] for key in ("radiance_scales", "radiance_offsets")}
    products["021KM"][EMISSIVE] = counts[kept], attributes | {"band_names": "31, 20, 28, 29"}
    paths = write(SCENE, tmp_path, products)
    assert_equals_plain_reading(paths)
    with pytest.raises(InputError, match=r"MOD021KM.*has no band 32"):
        cut(paths, terra_bands=(32,), aqua_bands=(32,))


@pytest.mark.skipif(not shutil.which("hrepack"), reason="needs hrepack, from hdf4-tools")
@pytest.mark.parametrize(
    "options",
    [["-t", "*:NONE"], ["-t", "*:RLE"], ["-t", "*:GZIP 1", "-c", "*:100x500"], ["-t", "*:GZIP 1", "-c", "*:3x100x500"]],
)
def test_repacked_files(tmp_path, products, options):
    originals = write(SCENE, tmp_path / "originals", products)
    for path in originals:
        subprocess.run(["hrepack", "-i", path, "-o", tmp_path / path.name, *options], check=True)
    assert_equals_plain_reading([tmp_path / path.name for path in originals])


@pytest.mark.parametrize("geolocation", [False, True])
@pytest.mark.parametrize(("lat", "lon"), [(-20, 179.7), (89.6, 30), (-89, -170)])
def test_positions_across_the_date_line_and_near_the_poles(tmp_path, lat, lon, geolocation):
    scene = replace(SCENE, lat=lat, lon=lon, land=0, scans=14, geolocation=geolocation)
    columns = cut(write(scene, tmp_path, deflate=0), stride=9, min_cloud_fraction=0).columns
    truth = swath(lat, lon, scene.heading, scene.scans)
    off = reference.kilometres_off(columns, truth.lat, truth.lon, corners(columns))
    assert off.max() < (0.003 if geolocation else 0.1)
    assert np.ptp(columns["lon"]) > 170
    assert np.abs(columns["lon"]).max() <= 180
    zenith = truth.sensor_zenith[0, columns["col"][:, None] + [63, 64]].mean(axis=1)
    assert_allclose(columns["sensor_zenith"], zenith, atol=0.01 if geolocation else 0.2)
    assert_allclose(
        columns["solar_zenith"], 30 + (columns["col"] + 63.5) / 100 + (columns["row"] + 63.5) / 200, atol=0.01
    )


def test_time_is_the_centre_scans_in_utc(tmp_path, products):
    columns = cut(write(SCENE, tmp_path, products)).columns
    scans = (columns["row"] + 64) // 10
    assert_array_equal(columns["time"], np.datetime64("2019-07-01T18:00") + scans * np.timedelta64(1477, "ms"))


def test_leap_seconds():
    # 8,766 days to 2017, and by then 10 leap seconds.
    expected = np.array(["2016-12-31T23:59:59", "2017-01-01T00:00:00", "NaT"], "datetime64[ms]")
    assert_array_equal(utc(8766 * 86400 + np.array([8, 10, np.nan])), expected)


def test_a_patch_without_a_position_is_left_out(tmp_path, products):
    before = corners(cut(write(SCENE, tmp_path, products)).columns)
    products["06_L2"]["Latitude"][0][12:14] = -999
    found = cut(write(SCENE, tmp_path, products))
    assert corners(found.columns) == [corner for corner in before if corner[0] > 0]
    assert found.dropped["no position or time"] == 9


@pytest.mark.parametrize(("change", "reason"), [({"night": 1}, "night"), ({"land": 1}, "land")])
def test_night_and_land_never_open_the_radiances(tmp_path, change, reason):
    paths = write(replace(SCENE, scans=13, **change), tmp_path)
    paths[0].unlink()
    assert cut(paths).dropped[reason] == 10


def test_damage_that_pyhdf_misses_is_caught(tmp_path, products):
    paths = write(SCENE, tmp_path, products)
    data = bytearray(paths[0].read_bytes())
    data[len(data) // 2] ^= 1
    paths[0].write_bytes(data)
    assert (SD(str(paths[0])).select(EMISSIVE)[:11] != products["021KM"][EMISSIVE][0][:11]).any()
    with pytest.raises(InputError, match=r"MOD021KM.*EV_1KM_Emissive is damaged"):
        cut(paths)


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda _: b"", "empty"),
        (lambda _: b"<!DOCTYPE html><title>Log in</title>", "web page"),
    ],
)
def test_broken_downloads(tmp_path, products, which, spoil, cause):
    paths = write(SCENE, tmp_path, products)
    paths[which].write_bytes(spoil(paths[which].read_bytes()))
    with pytest.raises(InputError, match=f"{paths[which].name}.*{cause}"):
        cut(paths)


def test_partners_of_different_sizes(tmp_path, products):
    products["021KM"] = simulate(replace(SCENE, scans=14))["021KM"]
    with pytest.raises(InputError, match=r"MOD021KM.*140, 1354.*390, 1354"):
        cut(write(SCENE, tmp_path, products))
