import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import cloudhpc
from cloudhpc.sensors import array_files

STACK = np.random.default_rng(0).integers(0, 256, (5, 3, 32, 32)).astype(np.uint8)
CHANNELS_LAST = STACK.transpose(0, 2, 3, 1)


def stored(folder, **rules):
    summary = cloudhpc.patches(folder, folder / "out.h5", **rules)
    assert not summary.failed
    return xr.load_dataset(folder / "out.h5")


def save_hdf5(folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file["images"] = STACK


def save_images(folder):
    for number, image in enumerate(CHANNELS_LAST):
        Image.fromarray(image).save(folder / f"{number}.{('png', 'TIF')[number % 2]}")


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: np.save(folder / "a.npy", STACK),
        lambda folder: np.save(folder / "a.npy", np.asfortranarray(CHANNELS_LAST, ">f8")),
        lambda folder: np.savez_compressed(folder / "a.npz", rgb=CHANNELS_LAST, label=np.arange(5)),
        lambda folder: xr.Dataset({"v": (list("ncyx"), STACK)}).to_netcdf(folder / "a.nc"),
        save_hdf5,
        save_images,
    ],
)
def test_every_format_gives_the_same_pixels(tmp_path, save):
    save(tmp_path)
    assert_array_equal(stored(tmp_path)["pixels"], STACK)


@pytest.mark.parametrize("channels", [1, 2, 40])
def test_any_number_of_channels(tmp_path, channels):
    values = np.random.default_rng(0).standard_normal((3, channels, 8, 8), "f4")
    np.save(tmp_path / "a.npy", values)
    assert_array_equal(stored(tmp_path)["pixels"], values)


@pytest.mark.usefixtures("read_in_process")
def test_large_scenes_are_tiled_and_patches_with_gaps_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "GRANULE_VALUES", 2 * 20 * 33)
    scenes = np.random.default_rng(0).normal(size=(5, 20, 33))
    scenes[3, 9, 9], scenes[4, 0, 0] = np.nan, np.inf
    np.save(tmp_path / "a.npy", scenes)
    store = stored(tmp_path, size=8, stored_size=4)
    assert store.sizes["patch"] == 5 * 2 * 4 - 2
    for pixels, scene, row, col in zip(
        *(store[name].values for name in ("pixels", "scene", "row", "col")), strict=True
    ):
        square = scenes[scene, row : row + 8, col : col + 8]
        assert_allclose(pixels[0], square.reshape(4, 2, 4, 2).mean(axis=(1, 3)), atol=1e-6)


def test_netcdf_packing_times_and_positions(tmp_path):
    values, times = 200 + STACK[:, 0] / 4, np.datetime64("2020-02-02") + np.arange(5).astype("m8[h]")
    values[2, 0, 0] = np.nan
    variables = {
        "bt": (["time", "y", "x"], values),
        "lon": ("time", np.arange(5.0) + 179),
        "flags": (["time", "y", "x"], STACK[:, 1]),
    }
    packing = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 200, "_FillValue": -1}
    xr.Dataset(variables, {"time": times}).to_netcdf(tmp_path / "a.nc", encoding={"bt": packing})
    with pytest.raises(cloudhpc.CloudhpcError, match=r"a\.nc.*--variable from: bt, lon, flags"):
        stored(tmp_path)
    store = stored(tmp_path, variable="bt")
    assert_array_equal(store["pixels"][:, 0], values[[0, 1, 3, 4]])
    assert_array_equal(store["time"], times[[0, 1, 3, 4]])
    assert_array_equal(store["lon"], [179, -180, -178, -177])


def test_ambiguous_axes_need_a_layout(tmp_path):
    values = np.arange(8**4).reshape(8, 8, 8, 8)
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(cloudhpc.CloudhpcError, match="--layout"):
        stored(tmp_path)
    assert_array_equal(stored(tmp_path, layout="nyxc")["pixels"], values.transpose(0, 3, 1, 2))


def test_bad_files_are_named_and_the_rest_is_saved(tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    np.save(tmp_path / "fewer.npy", STACK[:, :2])
    np.save(tmp_path / "pickled.npy", np.array([{}, {}]))
    np.save(tmp_path / "small.npy", STACK[..., :8, :8])
    (tmp_path / "short.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:999])
    for name in ("text.nc", "text.npz", "text.png"):
        (tmp_path / name).write_text("not what the name says")
    summary = cloudhpc.patches(tmp_path, tmp_path / "out.h5")
    assert (summary.patches, len(summary.failed), summary.exit_status) == (5, 7, 1)
    assert dict(summary.failed)[str(tmp_path / "fewer.npy")] == "has 2 channels where 3 are expected"
