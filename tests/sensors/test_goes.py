"""Simulated and real ABI files, against netCDF4's decoding and the product guide's navigation."""

from dataclasses import replace
from datetime import datetime, timedelta

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cloudhpc
from cloudhpc.errors import InputError
from cloudhpc.sensors.goes.cutter import Goes
from cloudhpc.sensors.lottery import Lottery
from cloudhpc.sensors.paths import Paths
from cloudhpc.synthetic.goes import SCALE, Scene, simulate, write

SCENE = Scene(datetime(2020, 2, 2, 15), organisation=3)


def cut(path, seed=0, **rules):
    """As for a store, or with no seed as for an atlas."""
    sensor = Goes().updated(rules).resolved(Paths.of([str(path)]))
    (granule,) = sensor.granules(Paths.of([str(path)]))
    return sensor.cut(granule, None if seed is None else Lottery(seed, granule.key, 1))


def navigate(path, rows, cols):
    """By the formulae of the GOES-R Product User's Guide."""
    with netCDF4.Dataset(path) as file:
        y, x = (np.interp(at, np.arange(len(file[name])), file[name][:]) for name, at in (("y", rows), ("x", cols)))
        ellipsoid = file["goes_imager_projection"]
        major, squashed = ellipsoid.semi_major_axis, (ellipsoid.semi_major_axis / ellipsoid.semi_minor_axis) ** 2
        far, origin = ellipsoid.perspective_point_height + major, ellipsoid.longitude_of_projection_origin
    a = np.sin(x) ** 2 + np.cos(x) ** 2 * (np.cos(y) ** 2 + squashed * np.sin(y) ** 2)
    b = -2 * far * np.cos(x) * np.cos(y)
    with np.errstate(invalid="ignore"):
        reach = (-b - np.sqrt(b**2 - 4 * a * (far**2 - major**2))) / (2 * a)
    sx, sy, sz = reach * np.cos(x) * np.cos(y), -reach * np.sin(x), reach * np.cos(x) * np.sin(y)
    lon = origin - np.degrees(np.arctan(sy / (far - sx)))
    return np.degrees(np.arctan(squashed * sz / np.hypot(far - sx, sy))), (lon + 180) % 360 - 180


def windows(image, columns, size=256):
    return np.stack([image[r : r + size, c : c + size] for r, c in zip(columns["row"], columns["col"], strict=True)])


def assert_positions(path, columns, size=256):
    expected = navigate(path, columns["row"] + (size - 1) / 2, columns["col"] + (size - 1) / 2)
    assert_allclose([columns["lat"], columns["lon"]], expected, atol=1e-4)


@pytest.mark.parametrize("pixel_km", [2, 4])
@pytest.mark.parametrize("old", [True, False])
def test_both_eras_and_pixel_sizes(tmp_path, old, pixel_km):
    scene = replace(SCENE, old=old, pixel_km=pixel_km)
    counts, flags = simulate(scene)
    counts[::7, ::7], flags[::7, ::7] = 60_000, 0 if old else 38  # negative, if read as signed
    path = write(scene, tmp_path, (counts, flags))
    truth = np.zeros((10848 // pixel_km,) * 2)
    truth[scene.window] = np.where(counts == 65535, 0, counts * SCALE)
    found = cut(path, max_optical_depth=160)
    expected, columns = windows(truth, found.columns), found.columns
    assert columns["at_site"].tolist() == [0, 0, 0, 0, 0, 1]
    assert_allclose(found.pixels[:, 0], expected, rtol=1e-6)
    assert_allclose(
        cut(path, stored_size=64).pixels[:, 0],
        expected.clip(max=50).reshape(6, 64, 4, 64, 4).mean(axis=(2, 4)),
        rtol=1e-6,
    )
    assert_allclose(columns["cloud_fraction"], (expected > 0).mean(axis=(1, 2)))
    assert_allclose(columns["cot_mean"], expected.mean(axis=(1, 2), where=expected > 0), rtol=1e-6)
    assert_allclose(columns["cot_std"], expected.std(axis=(1, 2), where=expected > 0), rtol=1e-6)
    assert_positions(path, columns)
    assert (columns["time"] == np.datetime64("2020-02-02T15:05")).all()
    assert_allclose([columns["lat"][-1], columns["lon"][-1]], [13.16, -59.43], atol=0.006 * pixel_km)
    # Barbados is 20.3 degrees of arc from the satellite's foot. The sun is at 17 S, and 17 degrees further east.
    assert_allclose([columns["sensor_zenith"][-1], columns["solar_zenith"][-1]], [23.8, 34.2], atol=0.3)


def test_random_crops_follow_the_seed_and_fill_the_region(tmp_path):
    path = write(SCENE, tmp_path)
    first, again, other = (cut(path, seed, crops=300, size=16, site=()).columns for seed in (1, 1, 2))
    assert_array_equal(first["row"], again["row"])
    assert (first["row"] != other["row"]).mean() > 0.9
    assert_allclose([first["lat"].min(), first["lat"].max()], [5.4, 19.6], atol=0.4)
    assert_allclose([first["lon"].min(), first["lon"].max()], [-59.5, -40.5], atol=0.5)


@pytest.mark.parametrize(
    ("longitude", "rules"),
    [
        (-75, {}),
        (-75, {"size": 30, "region": (1, 21, -58, -35)}),
        (-75, {"region": (12, 13, -50, -49)}),
        (156, {"size": 64, "region": (5, 20, 171, -169)}),
    ],
)
def test_tiles_cover_the_region_to_its_edges(tmp_path, longitude, rules):
    scene = replace(SCENE, longitude=longitude, start=SCENE.start - timedelta(hours=(longitude + 75) / 15))
    path, (south, north, west, east) = write(scene, tmp_path), rules.get("region", (5, 20, -60, -40))
    rows, cols = np.mgrid[scene.window]
    lat, lon = navigate(path, rows, cols)
    inside, covered = np.zeros((2, 2712, 2712), bool)
    inside[scene.window] = (lat >= south) & (lat <= north) & (lon % 360 >= west % 360) & (lon % 360 <= east % 360)
    found, size = cut(path, None, **rules), rules.get("size", 256)
    for row, col in zip(found.columns["row"], found.columns["col"], strict=True):
        assert inside[row - 1 : row + size + 1, col - 1 : col + size + 1].any()
        covered[row : row + size, col : col + size] = True
    assert inside.sum() > 500
    assert covered[inside].all()
    assert_positions(path, found.columns, size)


@pytest.mark.parametrize("old", [True, False])
def test_a_wholly_clear_scene_is_zeros(tmp_path, old):
    counts, flags = simulate(replace(SCENE, old=old))
    counts[:], flags[:] = (65535, 6) if old else (0, 2)
    found = cut(write(replace(SCENE, old=old), tmp_path, (counts, flags)))
    assert_array_equal(found.pixels, np.zeros((6, 1, 256, 256)))
    assert np.isnan(found.columns["cot_mean"]).all()


@pytest.mark.parametrize(("old", "twilight", "failed"), [(True, 4, 14), (False, 2 | 16, 2 | 4 | 32)])
def test_flags_and_gaps(tmp_path, old, twilight, failed):
    scene = replace(SCENE, old=old)

    def spoiled(rows, flag, count=None, **rules):
        """Some pixels of the site's crop."""
        counts, flags = simulate(scene)
        place = np.s_[300 : 300 + rows, 150:250]
        flags[place], counts[place] = flag, counts[place] if count is None else count
        return cut(write(scene, tmp_path, (counts, flags)), crops=0, **rules)

    assert spoiled(1, 1).dropped["night"] == 1
    assert spoiled(1, twilight).dropped["twilight"] == 1
    assert len(spoiled(1, twilight, max_solar_zenith=82).pixels) == 1
    assert spoiled(7, failed, 65535).dropped["missing pixels"] == 1
    whole, mended = spoiled(0, 0).pixels, spoiled(1, failed, 65535).pixels
    assert 0 < (whole != mended).sum() <= 100
    assert np.abs(whole - mended).max() < 8


@pytest.mark.parametrize(("hour", "reason"), [(3, "night"), (11.4, "twilight")])
def test_the_sun_rules_out_crops_whose_flags_dont(tmp_path, hour, reason):
    path = write(replace(SCENE, start=datetime(2020, 2, 2) + timedelta(hours=hour)), tmp_path)
    assert cut(path, crops=2, region=(10, 12, -56, -54)).dropped[reason] == 2


def test_only_the_regions_chunks_are_read(tmp_path):
    path = write(SCENE, tmp_path)
    expected = cut(path).pixels
    with h5py.File(path, "r+") as file:
        file["COD"].id.write_direct_chunk((1130, 2260), b"not a deflate stream")
    assert_array_equal(cut(path).pixels, expected)
    with pytest.raises(InputError, match="damaged"):
        cut(path, region=(1, 2, -30, -29), size=16)


def test_a_store_has_one_pixel_size_and_the_newest_of_each_scan(tmp_path):
    path = write(SCENE, tmp_path / "in")
    path.with_name(path.name.replace("_c2020", "_c2019")).write_text("an older processing")
    write(replace(SCENE, start=datetime(2023, 4, 1, 15), pixel_km=2), tmp_path / "in")
    summary = cloudhpc.patches(tmp_path / "in", tmp_path / "p.h5")
    assert (summary.granules, summary.patches) == (2, 6)
    assert summary.failed[0].cause == "has 2 km pixels, not 4 km"


@pytest.mark.parametrize("old", [True, False])
@pytest.mark.parametrize("change", [lambda data: data, xr.Dataset.drop_encoding], ids=["packed", "unpacked"])
def test_a_file_that_xarray_cut_and_saved(tmp_path, change, old):
    path = write(replace(SCENE, old=old), tmp_path)
    change(xr.load_dataset(path).isel(y=slice(700, 1300), x=slice(1600, 2400))).to_netcdf(tmp_path / path.name)
    found, expected = cut(tmp_path / path.name, None), cut(path, None)
    assert_array_equal(found.pixels, expected.pixels)
    assert_array_equal(found.columns["time"], expected.columns["time"])
    assert_allclose(found.columns["lat"], expected.columns["lat"], atol=1e-5)


def test_a_mirrored_file_is_refused(tmp_path):
    path = write(SCENE, tmp_path)
    xr.load_dataset(path).isel(y=slice(1300, 700, -1)).to_netcdf(tmp_path / path.name)
    with pytest.raises(InputError, match="mirrored"):
        cut(tmp_path / path.name)


def test_east_and_west_at_one_time_are_two_scenes(tmp_path):
    scene = replace(SCENE, start=datetime(2020, 2, 2, 17))
    paths = [write(one, tmp_path) for one in (scene, replace(scene, satellite=17, longitude=-137))]
    cloudhpc.patches(paths, tmp_path / "p.h5", region=(8, 16, -120, -42), size=16, crops=300, site=())
    store = xr.load_dataset(tmp_path / "p.h5").drop_dims(["y", "x", "channel"]).to_dataframe()
    for path, (platform, rows) in zip(paths, store.groupby("platform"), strict=True):
        assert f"_G{platform[-2:]}_" in path.name
        assert_positions(path, rows, 16)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"region": (20, 5, -60, -40)}, "south, north"),
        ({"site": (40, -100)}, "outside the region"),
        ({"region": (30, 40, -60, -40), "crops": 0}, "nothing to cut"),
        ({"variable": "CMI"}, "--variable from: COD, DQF"),
    ],
)
def test_wrong_rules(tmp_path, rules, message):
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        cut(write(SCENE, tmp_path), **rules)


@pytest.mark.parametrize(
    ("variable", "rules"),
    [("CMI", {"region": (-5, 25, -60, 20), "size": 128}), ("LST", {"region": (0, 60, -140, -60), "size": 8})],
)
def test_real_files_in_both_packings(real_data, variable, rules):
    (path,) = (real_data / "goes").glob(f"*-{variable}*")
    found, size = cut(path, None, variable=variable, max_missing_fraction=0, **rules), rules["size"]
    with netCDF4.Dataset(path) as file:
        assert_allclose(found.pixels[:, 0], windows(file[variable][:].filled(np.nan), found.columns, size), rtol=1e-6)
        assert abs(
            found.columns["time"][0] - np.datetime64(netCDF4.num2date(file["t"][:], file["t"].units).isoformat())
        ) <= np.timedelta64(1, "ms")
    assert len(found.pixels) > 100
    assert_positions(path, found.columns, size)
    assert found.dropped["off the disk" if variable == "CMI" else "missing pixels"] > 0


def test_barbados_lies_where_noaas_grid_has_it(real_data):
    (path,) = (real_data / "goes").glob("*CMIP*")
    columns = cut(path, variable="CMI", crops=0).columns
    assert_allclose([1356 + columns["row"][0] + 127.5, 3164 + columns["col"][0] + 127.5], [2000, 3533], atol=1)
