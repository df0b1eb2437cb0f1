"""Archives as people really have them give the atlas that the clean one does."""

import os
import shutil

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pyhdf.SD import SD

import cloudhpc
from cloudhpc.sensors.modis.clouds import PROPERTIES
from cloudhpc.synthetic.modis import simulate, write
from tests.pipeline.conftest import SCENES
from tests.pipeline.launch import run

BROADCAST = {"021KM": "1000m", "06_L2": "mod06", "03": "geo"}


def assert_same(found, expected, but=("granule",)):
    pd.testing.assert_frame_equal(*(rows.drop(columns=list(but)) for rows in (found, expected)), check_exact=True)


def labelled(inputs, model, tmp_path):
    summary = cloudhpc.label(inputs, model, tmp_path / "atlas")
    assert (summary.granules, summary.failed) == (len(SCENES), [])
    return pd.read_parquet(tmp_path / "atlas")


def linked(archive, folder, rename=str):
    folder.mkdir(exist_ok=True)
    for path in archive.rglob("*.hdf"):
        (folder / rename(path.name)).symlink_to(path)
    return folder


def broadcast(name):
    product, day, minute, *_ = name.split(".")
    return f"{'t' if product[1] == 'O' else 'a'}1.{day[3:]}.{minute}.{BROADCAST[product[3:]]}.hdf"


@pytest.mark.parametrize(
    "rename",
    [lambda name: name[:-17] + "NRT.hdf", lambda name: f"thin_{name}", broadcast, lambda name: name[:-4] + " (1).HDF"],
    ids=["near real time", "thinned", "direct broadcast", "downloaded twice"],
)
def test_every_form_of_name_in_one_folder_of_links(archive, model, rows, tmp_path, rename):
    assert_same(labelled(linked(archive, tmp_path / "in", rename), model, tmp_path), rows)


def test_strays_copies_and_older_processings(archive, model, rows, tmp_path):
    folder = linked(archive, tmp_path / "mes données, 2019 [é]")
    for path in list(folder.iterdir()):
        older = [path.name.replace("235959", "000000"), path.name.replace(".061.2019", ".006.2024")]
        for name in [*older, f"{path.name}.xml", f"{path.name}.part", f"._{path.name}", f"{path.stem}.nc"]:
            (folder / name).write_text("not to be read")
    (folder / "Thumbs.db").touch()
    assert_same(labelled([folder, archive, folder], model, tmp_path), rows, but=())


@pytest.mark.parametrize(("name", "utf8"), [("données".encode(), "0"), ("données".encode("latin-1"), "1")])
def test_paths_in_another_encoding_than_pythons(archive, model, rows, tmp_path, name, utf8):
    folder, variables = tmp_path / os.fsdecode(name), {"PYTHONUTF8": utf8, "LC_ALL": "C", "PYTHONIOENCODING": "utf-8"}
    linked(archive, folder, lambda own: f"{own[:-4]} {folder.name}.hdf")
    shutil.copy(model, folder / "model.safetensors")
    labelling = ["cloudhpc-label", folder, "--model", folder / "model.safetensors", "--out"]
    run(*labelling, tmp_path / "atlas", **variables)
    assert_same(pd.read_parquet(tmp_path / "atlas"), rows)
    assert run(*labelling, folder / "atlas", status=2, **variables).endswith("or, failing that, rename it\n")


def test_outputs_with_spaces_and_accents(archive, model, rows, tmp_path):
    folder = tmp_path / "mes données #1 (100%)"
    cloudhpc.patches(archive, folder / "é.h5")
    assert_same(labelled(archive, model, folder), rows, but=())
    assert len(pd.read_csv(cloudhpc.export(folder / "atlas", folder / "é.csv"))) == len(rows)
    assert cloudhpc.grid(folder / "é.csv", folder / "é.nc", resolution=30).data["patches"].sum() == len(rows)
    assert xr.load_dataset(folder / "é.h5").sizes["patch"] == len(rows)


def datasets(path):
    file = SD(str(path))
    for name in file.datasets():
        yield name, file.select(name)[:], file.select(name).attributes()


def as_collection_7(path, folder):
    with netCDF4.Dataset(folder / path.name.replace(".061.", ".007.").replace(".hdf", ".nc"), "w") as file:
        group = file.createGroup("HDFEOS/SWATHS/MODIS_SWATH_Type_L1B/Data Fields")
        for name, values, attributes in datasets(path):
            axes = [group.createDimension(f"{name}_{axis}", length) for axis, length in enumerate(values.shape)]
            chunk = [-(-2 * length // 3) for length in values.shape]
            options = {"fill_value": attributes.pop("_FillValue"), "zlib": True, "complevel": 1, "chunksizes": chunk}
            variable = group.createVariable(name, values.dtype, axes, **options)
            variable[:] = values
            if attributes.get("add_offset"):  # as a converter to CF leaves it
                attributes["add_offset"] *= -attributes["scale_factor"]
            variable.setncatts(attributes)


def as_hdf5(path, folder):
    with h5py.File(folder / path.with_suffix(".h5").name, "w") as file:
        for name, values, attributes in datasets(path):
            stored = file.create_dataset(f"swath/Data Fields/{name}", data=values, dtype=values.dtype.newbyteorder(">"))
            for key, value in attributes.items():
                stored.attrs[key] = np.bytes_(value) if isinstance(value, str) else np.atleast_1d(value)


@pytest.mark.parametrize("convert", [as_collection_7, as_hdf5])
def test_collection_7_and_conversions(archive, model, rows, tmp_path, convert):
    (folder := tmp_path / "in").mkdir()
    for path in archive.rglob("*.hdf"):
        convert(path, folder)
    assert_same(labelled(folder, model, tmp_path), rows)
    if convert is as_collection_7:
        found = cloudhpc.load_model(model).label([archive, folder])
        assert found["granule"].str.contains(".007.").all()


def test_mod35_gives_labels_without_properties_unless_mod06_is_there(archive, model, rows, tmp_path):
    for scene in SCENES:
        fields = simulate(scene)["06_L2"]
        mask, attributes = fields["Cloud_Mask_1km"]
        fields = {name: field for name, field in fields.items() if not name.lower().startswith("cloud")}
        fields["Cloud_Mask"] = np.stack([mask[..., 0], *[mask[..., 1]] * 5]), attributes
        write(scene, tmp_path / "masks", {"35_L2": fields})
    inputs = [f"{archive}/M?D0[23]*", tmp_path / "masks"]
    found = labelled(inputs, model, tmp_path)
    assert_same(found, rows, but=PROPERTIES)
    assert found[PROPERTIES].isna().all(axis=None)
    assert_same(cloudhpc.load_model(model).label([archive, tmp_path / "masks"]), rows, but=())
    cloudhpc.patches(inputs, tmp_path / "p.h5")
    folder = cloudhpc.train("ricc", tmp_path / "p.h5", tmp_path / "run", preset="small", width=2, steps=0)
    assert len(cloudhpc.cluster(tmp_path / "p.h5", folder, tmp_path / "m.safetensors", k=3).centroids) == 3
    assert cloudhpc.report(tmp_path / "atlas", tmp_path / "report.html", resolution=20).read_text().count("class 4")
