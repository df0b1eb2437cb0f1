"""Seeded random archives, orbits and chunks."""

import random
from datetime import datetime

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cloudhpc.sensors.chunks import read_boxes
from cloudhpc.sensors.goes.grid import Grid
from cloudhpc.sensors.modis import names
from cloudhpc.sensors.modis.files import open_file
from cloudhpc.sensors.modis.geolocation import locate
from cloudhpc.sensors.paths import Paths
from cloudhpc.sensors.squares import Squares
from cloudhpc.synthetic.modis import Scene, simulate, write
from cloudhpc.synthetic.swath import swath
from tests.sensors import reference

# From the worst to the best.
VERSIONS = ["061.NRT", "005.2030001000000", "051.2012001000000", "006.2015001000000", "061.2017001000000"]
VERSIONS += ["061.2017001000001", "007.2016001000000"]


def test_pairing_takes_the_best_of_each_product_in_any_order(monkeypatch):
    monkeypatch.setattr("cloudhpc.sensors.paths.BATCH", 7)
    for chance in map(random.Random, range(60)):
        files, expected = [], []
        for stamp in sorted({f"{chance.choice([2001365, 2002001])}.{chance.randrange(24):02}05" for _ in range(5)}):
            for prefix, platform in (("MYD", "Aqua"), ("MOD", "Terra")):
                best = {}
                for product in ("021KM", "35_L2", "06_L2", "03"):
                    for version in sorted(chance.sample(VERSIONS, chance.randrange(3)), key=VERSIONS.index):
                        best[product] = f"{chance.choice('abc')}/{prefix}{product}.A{stamp}.{version}.hdf"
                        files += [best[product]] * chance.randint(1, 2)
                paths = best.get("021KM", ""), best.get("06_L2", best.get("35_L2", "")), best.get("03", "")
                expected += [(f"{stamp}.{platform}", platform, paths)] * any(paths[:2])
        chance.shuffle(files)
        assert list(names.pair(Paths.of(files))) == expected


@pytest.mark.parametrize("seed", range(8))
def test_any_square_of_any_orbit_is_placed(tmp_path, seed):
    chance = random.Random(seed)
    place = [chance.uniform(-90, 90), chance.uniform(-180, 180), chance.uniform(0, 360)]
    scene, size = Scene(datetime(2019, 7, 1), "Terra", *place, scans=7), chance.randrange(2, 60, 2)
    (path,) = write(scene, tmp_path, {"06_L2": simulate(scene)["06_L2"]}, deflate=0)
    squares, truth = Squares.tiling(scene.shape, size, chance.randint(5, 30)), swath(*place, scene.scans)
    with open_file(str(path)) as file:
        columns = locate(squares, scene.shape, file, None)
    assert reference.kilometres_off(columns, truth.lat, truth.lon, squares.corners, size).max() < 0.5


def test_the_fixed_grid_goes_there_and_back():
    for numbers in map(np.random.default_rng, range(20)):
        step = numbers.choice([56e-6, 112e-6])
        grid = Grid((999, 999), (0.05, -0.05), (-step, step), numbers.uniform(-180, 180), 35786023, (6378137, 6356752))
        positions = numbers.uniform(0, 999, (50, 2))
        assert np.abs(grid.positions(*grid.places(positions)) - positions).max() < 1e-4


def test_boxes_are_what_hdf5_reads_for_any_chunks_and_filters(tmp_path):
    filters = [{}, {"compression": "gzip"}, {"compression": "gzip", "shuffle": True}, {"compression": "lzf"}]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for seed in range(120):
            numbers = np.random.default_rng(seed)
            shape = numbers.integers(1, 20, numbers.integers(1, 4))
            chunk, box, written = (tuple(numbers.integers(1, shape + 1).tolist()) for _ in range(3))
            dtype = numbers.choice(["i1", "<u2", ">i2", ">f4", "<f8"])
            data = file.create_dataset(str(seed), shape, dtype, chunks=chunk, fillvalue=9, **filters[seed % 4])
            data[tuple(map(slice, written))] = numbers.integers(100, size=written)
            corners = numbers.integers(0, shape - box + 1, (3, len(shape)))
            expected = [data[tuple(map(slice, corner, corner + box))] for corner in corners]
            assert_array_equal(read_boxes(data, corners.tolist(), box), expected)
