"""MODIS patches as a careful scientist would script them, with pyhdf and NumPy. It imports nothing from cloudhpc.

python -m benchmarks.plain_modis GRANULES OUT.h5
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from pyhdf.SD import SD

SIZE = 128
BANDS = {"Terra": (6, 7, 20, 28, 29, 31), "Aqua": (5, 7, 20, 28, 29, 31)}
DATASETS = ("EV_500_Aggr1km_RefSB", "EV_1KM_Emissive")
RETRIEVALS = {
    "cot": "Cloud_Optical_Thickness",
    "ctp": "cloud_top_pressure_1km",
    "cer": "Cloud_Effective_Radius",
    "cwp": "Cloud_Water_Path",
    "ctt": "cloud_top_temperature_1km",
    "emissivity": "cloud_emissivity_1km",
}


def tiles(plane: np.ndarray) -> np.ndarray:
    """A view as (tile row, tile column, y, x)."""
    rows, cols = plane.shape[0] // SIZE, plane.shape[1] // SIZE
    return plane[: rows * SIZE, : cols * SIZE].reshape(rows, SIZE, cols, SIZE).swapaxes(1, 2)


def every_band(path: Path) -> dict[int, np.ndarray]:
    """As the published code does for each granule, before it looks at the clouds."""
    file, planes = SD(str(path)), {}
    for sds in map(file.select, DATASETS):
        attributes, counts = sds.attributes(), sds[:].astype(np.float64)
        counts[counts > 32767] = np.nan
        for place, band in enumerate(attributes["band_names"].split(",")):
            planes[int(band)] = (counts[place] - attributes["radiance_offsets"][place]) * attributes["radiance_scales"][
                place
            ]
    return planes


def radiances(path: Path, bands: tuple[int, ...], keep: np.ndarray) -> np.ndarray:
    file, planes = SD(str(path)), []
    for name, wanted in zip(DATASETS, (bands[:2], bands[2:]), strict=True):
        sds = file.select(name)
        attributes = sds.attributes()
        for band in wanted:  # ascending, so that the stream is inflated once
            place = attributes["band_names"].split(",").index(str(band))
            counts = tiles(sds[place])[keep].astype(np.float32)
            counts[counts > 32767] = np.nan
            planes.append((counts - attributes["radiance_offsets"][place]) * attributes["radiance_scales"][place])
    return np.stack(planes, axis=1)


def properties(cloud: SD, keep: np.ndarray) -> dict[str, np.ndarray]:
    columns = {}
    for short, name in RETRIEVALS.items():
        sds = cloud.select(name)
        stored, attributes = tiles(sds[:])[keep], sds.attributes()
        low, high = attributes["valid_range"]
        valid = (stored >= low) & (stored <= high)
        values = (stored.astype(np.float32) - attributes["add_offset"]) * attributes["scale_factor"]
        columns[f"{short}_mean"] = values.mean(axis=(1, 2), where=valid)
        if short != "emissivity":
            columns[f"{short}_std"] = values.std(axis=(1, 2), where=valid)
    phase = tiles(cloud.select("Cloud_Phase_Infrared_1km")[:])[keep]
    layers = tiles(cloud.select("Cloud_Multi_Layer_Flag")[:])[keep]
    flags = {"liquid": phase == 1, "ice": phase == 2, "multilayer": layers > 1}
    return columns | {f"{name}_fraction": flag.mean(axis=(1, 2)) for name, flag in flags.items()}


def cut(granules: Path, published: bool = False) -> Iterator[tuple[str, np.ndarray, dict[str, np.ndarray]]]:
    """Each useful granule's platform, full-size patches and columns."""
    clouds = {(path.name[:3], path.name[9:22]): path for path in granules.rglob("M?D06_L2.*.hdf")}
    for path in sorted(granules.rglob("M?D021KM.*.hdf")):
        planes = every_band(path) if published else None
        cloud = SD(str(clouds[path.name[:3], path.name[9:22]]))
        mask = tiles(cloud.select("Cloud_Mask_1km")[:][:, :, 0].view(np.uint8))
        cloudy = (mask & 0b110 == 0).mean(axis=(2, 3))
        keep = (mask & 0b1100_1001 == 0b1001).all(axis=(2, 3)) & (cloudy >= 0.3)  # determined, day, water
        if not keep.any():
            continue
        platform = "Terra" if path.name.startswith("MOD") else "Aqua"
        if planes:
            pixels = np.stack([tiles(planes[band])[keep] for band in BANDS[platform]], axis=1, dtype=np.float32)
        else:
            pixels = radiances(path, BANDS[platform], keep)
        valid = ~np.isnan(pixels).any(axis=(1, 2, 3))
        keep[keep] = valid
        if not keep.any():
            continue
        row, col = np.array(keep.nonzero()) * SIZE
        columns = {
            "granule": np.full(len(row), path.name, object),
            "row": row,
            "col": col,
            "cloud_fraction": cloudy[keep],
        }
        for name in ("Latitude", "Longitude", "Scan_Start_Time", "Sensor_Zenith", "Solar_Zenith"):
            columns[name] = cloud.select(name)[:][(row + 64) // 5, (col + 64) // 5]
        yield platform, pixels[valid], columns | properties(cloud, keep)


def write_patches(granules: Path, out: Path) -> None:
    tables = [
        columns | {"pixels": sum(pixels[:, :, i::2, j::2] for i in range(2) for j in range(2)) / 4}
        for _, pixels, columns in cut(granules)
    ]
    with h5py.File(out, "w") as file:
        for name in tables[0]:
            file[name] = np.concatenate([table[name] for table in tables])


if __name__ == "__main__":
    write_patches(*map(Path, sys.argv[1:]))
