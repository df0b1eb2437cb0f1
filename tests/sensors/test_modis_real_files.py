"""NASA's own files, of products that share the conventions of those that we read."""

from datetime import datetime

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pyhdf.SD import SD

from cloudhpc.sensors.modis.files import open_file
from cloudhpc.sensors.modis.geolocation import locate
from cloudhpc.sensors.squares import Squares
from cloudhpc.synthetic.modis import Scene, simulate, write
from tests.sensors import reference

NIGHT_GRANULE = "MOD05_L2.A2019336.0000.061.2019336211522.hdf"


@pytest.mark.parametrize("name", [NIGHT_GRANULE, "mod03_trim.hdf", "myd05_trim.hdf"])
def test_every_dataset_equals_pyhdfs_reading(real_data, name):
    path = str(real_data / "modis" / name)
    datasets = SD(path).datasets()
    assert len(datasets) >= 3
    with open_file(path) as file:
        for dataset in datasets:
            stored = file[dataset].read()
            assert_array_equal(stored, SD(path).select(dataset)[:])
            assert_allclose(file[dataset].packing().decode(stored), reference.physical(path, dataset))


def test_a_real_granules_times_positions_and_angles(real_data):
    path, squares = real_data / "modis" / NIGHT_GRANULE, Squares.tiling((2030, 1354), 5, 5)
    squares = squares[squares.corners[:, 1] < 1350]  # each is centred on a tie point
    with open_file(str(path)) as file:
        columns = locate(squares, (2030, 1354), file, None)
    names = {"lat": "Latitude", "lon": "Longitude", "sensor_zenith": "Sensor_Zenith", "solar_zenith": "Solar_Zenith"}
    for column, name in names.items():
        assert_allclose(columns[column], reference.physical(path, name).ravel(), atol=1e-6)
    # Without the 10 leap seconds, the first scan would not lie within a scan's length of the name's time.
    seconds = (columns["time"] - np.datetime64("2019-12-02T00:00")) / np.timedelta64(1, "s")
    assert 0 <= seconds.min() < 1.477
    assert 298 < seconds.max() < 300


def test_real_5_km_positions_give_the_real_1_km_ones(real_data, tmp_path):
    coarse, fine = (
        [
            h5py.File(real_data / f"modis/test_5_to_1_geoloc_{grid}.h5")[name][:] / 1000
            for name in ("latitude", "longitude")
        ]
        for grid in ("5km", "full")
    )
    scene = Scene(datetime(2019, 7, 1), scans=5)
    products = {"06_L2": simulate(scene)["06_L2"]}
    products["06_L2"]["Latitude"][0][:], products["06_L2"]["Longitude"][0][:] = (a[:, :270] for a in coarse)
    squares = Squares.tiling(scene.shape, 16, 3)
    with open_file(str(write(scene, tmp_path, products)[0])) as file:
        columns = locate(squares, scene.shape, file, None)
    off = reference.kilometres_off(columns, *fine, squares.corners, 16)
    assert np.median(off) < 0.1
    assert off.max() < 1.5  # pixels at the swath's edge are 5 km wide
