"""Seeded damage to all that we parse gives the right answer or a plain refusal. --mutations sets how much."""

import io
import random
import zlib
from contextlib import suppress
from datetime import datetime

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cloudhpc.analysis.durations import seconds_of
from cloudhpc.analysis.selection import Selection
from cloudhpc.errors import CloudhpcError
from cloudhpc.sensors import aicca
from cloudhpc.sensors.goes.cutter import Goes
from cloudhpc.sensors.listing import find
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.modis.inflate import DamagedStreamError, Stream
from cloudhpc.sensors.paths import Paths
from cloudhpc.sensors.reader import Failure, Reader
from cloudhpc.synthetic import goes, modis
from tests.analysis.test_tables import PUBLISHED

PIECES = [
    b"\0",
    b"\xff",
    b'"',
    b",",
    b";",
    b"\n",
    b"\r",
    b"\t",
    b" ",
    b"-",
    b"*",
    b"~",
    b"9" * 30,
    b"1e999",
    "é".encode(),
]


@pytest.fixture
def mutations(request):
    def of(data, share=1.0):
        for chance in map(random.Random, range(max(1, int(share * request.config.getoption("mutations"))))):
            spoiled = bytearray(data)
            for _ in range(chance.randint(1, 3)):
                start = chance.randrange(len(spoiled) + 1)
                spoiled[start : start + chance.choice([0, 1, 1, 4])] = chance.choice(
                    [*PIECES, b"", chance.randbytes(1)]
                )
            yield bytes(spoiled)

    return of


def test_deflate_streams(mutations, tmp_path):
    values, refused = np.random.default_rng(0).integers(0, 900, 500).astype(">u2"), 0
    for data in mutations(zlib.compress(values.tobytes())):
        (tmp_path / "stream").write_bytes(data)
        with io.FileIO(tmp_path / "stream") as file:
            stream, out = Stream(file, [(0, 300), (300, len(data) - 300)]), np.empty(200, "u2")
            try:
                stream.skip_to(200)
                stream.read_big_endian(out)
                stream.finish(1000)
            except DamagedStreamError:
                refused += 1
                continue
        assert_array_equal(out, values[100:300])
    assert refused


def test_tables(mutations, tmp_path):
    read = 0
    for data in mutations(PUBLISHED.encode()):
        (tmp_path / "t.csv").write_bytes(data)
        try:
            (rows,) = aicca.read(aicca.open_table(tmp_path / "t.csv"), list(aicca.HEADINGS)[5:], None)
        except CloudhpcError as error:
            assert str(error).startswith(f"{tmp_path}/t.csv: ")  # noqa: PT017
            continue
        assert 1 <= len(rows) <= 5
        read += 1
    assert read


@pytest.mark.parametrize(
    ("name", "sensor"),
    [
        ("MOD021KM.A2019182.1800.061.2019183012345.hdf", Modis()),
        ("a1.19182.1800.mod06.hdf", Modis()),
        (goes.Scene(datetime(2020, 2, 2)).file_name, Goes(product="COD")),
    ],
)
def test_lists_of_names(mutations, tmp_path, monkeypatch, name, sensor):
    monkeypatch.chdir(tmp_path)
    counts = set()
    for data in mutations(f"{name}\n{name}\n".encode()):
        (tmp_path / "list").write_bytes(data)
        with suppress(CloudhpcError):
            counts.add(len(sensor.granules(find("@list", "out", type(sensor))[1])))
    assert {1} <= counts <= {0, 1, 2}


def test_dates_and_durations(mutations):
    for data in mutations(b"1.5 days"):
        with suppress(CloudhpcError):
            assert 0 <= seconds_of(data.decode("latin-1")) < 1e9
    for data in mutations(b"2003-07-31"):
        with suppress(CloudhpcError):
            assert Selection(end=data.decode("latin-1")).in_period(np.array(["1899"], "datetime64[ms]")).all()


@pytest.mark.parametrize("sensor", [Modis(), Goes(crops=1)], ids=["modis", "goes"])
def test_a_damaged_granule_never_gives_other_pixels(request, tmp_path, sensor):
    """The bytes keep their places, or nearly every file would be refused at its first look."""
    if isinstance(sensor, Modis):
        paths = modis.write(modis.Scene(datetime(2019, 7, 1), scans=13), tmp_path)
    else:
        paths = [goes.write(goes.Scene(datetime(2020, 2, 2, 15)), tmp_path)]
    sensor = sensor.resolved(found := Paths.of(map(str, paths)))
    reader, granules, data = Reader(sensor.cut, 20, 1), sensor.granules(found)[:], paths[0].read_bytes()
    (expected,), failures = reader(granules), 0
    for chance in map(random.Random, range(request.config.getoption("mutations") // 20)):
        start = chance.randrange(len(data) - 8)
        paths[0].write_bytes(data[:start] + chance.randbytes(8) + data[start + 8 :])
        (cut,) = reader(granules)
        if isinstance(cut, Failure):
            failures += 1
        else:
            assert_array_equal(cut.pixels, expected.pixels)
    assert failures
