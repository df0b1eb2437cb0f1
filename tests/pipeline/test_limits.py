"""Small files that claim absurd sizes, read by a process that can't take much memory."""

import io
import zipfile
from datetime import datetime

import h5py
import netCDF4
import numpy as np
import pytest
from pyhdf.SD import SD, SDC

from cloudhpc.synthetic import goes
from tests.pipeline.launch import run

CAPPED = ["prlimit", f"--data={2**30}", "cloudhpc"]
MODIS = "MOD{}.A2019182.1800.061.2019183012345.{}"


def refusal(*words, out):
    output = run(*CAPPED, *words, "--out", out, status=2, OPENBLAS_NUM_THREADS="1")
    assert "Traceback" not in output
    return output


def declare(path, name, **sizes):
    with netCDF4.Dataset(path, "w") as file:
        for axis, length in sizes.items():
            file.createVariable(axis, "f8", file.createDimension(axis, length), chunksizes=[1])
        file.createVariable(name, "i1", list(sizes), chunksizes=[1] * len(sizes))


@pytest.mark.parametrize("rows", [200_000, 2_000_000_000])
@pytest.mark.parametrize("suffix", ["hdf", "nc"])
def test_modis(tmp_path, suffix, rows):
    path = tmp_path / MODIS.format("06_L2", suffix)
    (tmp_path / MODIS.format("021KM", suffix)).touch()
    if suffix == "nc":
        declare(path, "Cloud_Mask_1km", y=rows, x=1354, byte=2)
    else:
        file = SD(str(path), SDC.WRITE | SDC.CREATE)
        file.create("Cloud_Mask_1km", SDC.INT8, (rows, 1354, 2)).endaccess()
        file.end()
    assert f"{path}: Cloud_Mask_1km claims a shape of ({rows}" in refusal("patches", tmp_path, out=tmp_path / "p.h5")


def test_goes(tmp_path):
    path = goes.write(goes.Scene(datetime(2020, 2, 2, 15)), tmp_path)
    with h5py.File(path, "r+") as file:
        del file["y"]
        file.create_dataset("y", (10**12,), "i2", chunks=(8,))
    assert "the limit is 21,696 pixels" in refusal("patches", path, out=tmp_path / "p.h5")


@pytest.mark.parametrize("shape", [(10**12, 64, 64), (1, 10**6, 10**6)])
@pytest.mark.parametrize("suffix", ["nc", "npy", "npz"])
def test_arrays(tmp_path, suffix, shape):
    path, header = tmp_path / f"a.{suffix}", io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    if suffix == "nc":
        declare(path, "values", **dict(zip("nyx", shape, strict=True)))
    elif suffix == "npy":
        path.write_bytes(header.getvalue())
    else:
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("values.npy", header.getvalue())
    assert refusal("patches", path, out=tmp_path / "p.h5").startswith(f"Error: {path}: ")


def test_a_stride_that_would_fill_memory(archive, tmp_path):
    output = refusal("patches", archive, "--stride", 1, "--stored-size", 128, out=tmp_path / "p.h5")
    assert "Raise the stride" in output


def test_era5(atlas, tmp_path):
    declare(tmp_path / "era5.nc", "t", valid_time=10**10, latitude=2, longitude=2)
    assert "era5.nc: claims the sizes" in refusal("profiles", atlas, "--era5", tmp_path, out=tmp_path / "out.nc")
