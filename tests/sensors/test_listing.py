from pathlib import Path

import pytest

from cloudhpc.errors import CloudhpcError
from cloudhpc.sensors.arrays import Arrays
from cloudhpc.sensors.listing import find
from cloudhpc.sensors.modis import names
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.paths import Paths

FILES = [
    "61/MOD021KM/2019/182/MOD021KM.A2019182.1800.061.2019183012345.hdf",
    "61/MOD06_L2/2019/182/MOD06_L2.A2019182.1800.061.2019183055555.hdf",
    "données [new]/MYD021KM.A2019182.1800.061.2019183012345.hdf",
]


def found(inputs):
    sensor, paths = find(inputs, "out")
    return sensor, sorted(set(paths))


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [*FILES, "61/preview.png", "61/notes.txt", f"61/._{Path(FILES[0]).name}"]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    Path("61/loop").symlink_to(tmp_path / "61")
    return [str(tmp_path / name) for name in FILES]


@pytest.mark.parametrize(
    "inputs", [".", ["61", "données [new]", "61"], ["61/MOD*/**/*.hdf", "*/MYD*"], FILES, ["61", *FILES]]
)
def test_folders_globs_and_files(archive, inputs):
    assert found(inputs) == (Modis, archive)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_list(archive, encoding, newline):
    lines = ["# July", FILES[0], "", "61/MOD06_L2 ", f'"{FILES[2]}"']
    Path("list.txt").write_text("\n".join(lines), encoding, newline=newline)
    assert found("@list.txt") == (Modis, archive)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ("nowhere", "nowhere: no such file"),
        ("*.hdf", "matches no file"),
        ("@nowhere.txt", "nowhere.txt: No such file"),
        ("61/notes.txt", "found no MODIS"),
        ([], "no input"),
    ],
)
def test_nothing_to_read(archive, inputs, message):
    with pytest.raises(CloudhpcError, match=message):
        find(inputs, "out")


def test_a_model_for_another_sensor(archive):
    with pytest.raises(CloudhpcError, match="model is for the arrays sensor"):
        find(".", "out", Arrays)


def test_products_pair_by_platform_and_start_and_the_newest_wins():
    radiance, cloud = "b/MOD021KM.A2019182.1800.061.2021001000000.hdf", "c/MOD06_L2.A2019182.1800.061.NRT.hdf"
    aqua = ("a1.19182.1800.1000m.hdf", "a1.19182.1800.mod06.hdf", "MYD03.A2019182.1800.061.2019183000000.hdf")
    lonely = "thin_MOD021KM.A2019182.1805.061.2019183012345.hdf"
    aqua_strays = ["a1.19182.1800.mod06ct.hdf", "a1.19182.1800.mod35.hdf"]
    older = ["a/MOD021KM.A2019182.1800.061.2019183012345.hdf", "z/MOD021KM.A2019182.1800.061.NRT.hdf"]
    paths = [
        older[0],
        radiance,
        older[1],
        cloud,
        *aqua,
        *aqua_strays,
        lonely,
        "MOD03.A2019182.1900.061.2019183000000.hdf",
    ]
    expected = [("Aqua", aqua), ("Terra", (radiance, cloud, "")), ("Terra", (lonely, "", ""))]
    for order in (paths, paths[::-1]):
        assert [(granule.platform, granule.paths) for granule in names.pair(Paths.of(order))] == expected
