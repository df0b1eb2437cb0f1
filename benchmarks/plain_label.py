"""The peer: labelling as a careful scientist would script it, with pyhdf, NumPy and eager PyTorch.

    python benchmarks/plain_label.py GRANULES MODEL OUT.parquet

It takes a paper-preset model and imports nothing from cloudhpc, so the tests use it as a reference too.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from pyhdf.SD import SD
from safetensors import safe_open
from safetensors.torch import load_file

SIZE = 128
BANDS = {"Terra": (6, 7, 20, 28, 29, 31), "Aqua": (5, 7, 20, 28, 29, 31)}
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


def radiances(path: Path, bands: tuple[int, ...], keep: np.ndarray) -> np.ndarray:
    file, planes = SD(str(path)), []
    for name, wanted in (("EV_500_Aggr1km_RefSB", bands[:2]), ("EV_1KM_Emissive", bands[2:])):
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


def features(x: torch.Tensor, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    def pair(layer: str, first: str = "weight", second: str = "bias") -> tuple[torch.Tensor, torch.Tensor]:
        return tensors[f"network.{layer}.{first}"], tensors[f"network.{layer}.{second}"]

    def conv(x: torch.Tensor, layer: str, stride: int = 1) -> torch.Tensor:
        return F.conv2d(x, *pair(layer), stride, 1)

    def norm(x: torch.Tensor, layer: str) -> torch.Tensor:
        return F.batch_norm(x, *pair(layer, "running_mean", "running_var"), *pair(layer))

    def leaky(x: torch.Tensor) -> torch.Tensor:
        return F.leaky_relu_(x, 0.3)

    def up(x: torch.Tensor, stage: int) -> torch.Tensor:
        return leaky(F.conv_transpose2d(x, *pair(f"decoder.{stage}.0"), 2, 1, 1))

    offsets = torch.arange(64) - 31.5
    disc = (32 - torch.hypot(offsets[:, None], offsets)).clamp(0, 1) / 4
    x = F.avg_pool2d(F.avg_pool2d(x, 2) * disc, 2)
    for layer in (0, 2, 4):
        x = leaky(conv(x, f"encoder.0.{layer}"))
    for stage in (1, 2, 3, 4):
        x = leaky(norm(conv(x, f"encoder.{stage}.0", 2), f"encoder.{stage}.1"))
        x = leaky(conv(leaky(conv(x, f"encoder.{stage}.3")), f"encoder.{stage}.5"))
    for stage in (0, 1):
        x = leaky(conv(up(x, stage), f"decoder.{stage}.2"))
        x = leaky(norm(conv(x, f"decoder.{stage}.4"), f"decoder.{stage}.5"))
    return up(x, 2).permute(0, 2, 3, 1).flatten(1)


@torch.inference_mode()
def label(granules: Path, model: Path) -> pd.DataFrame:
    tensors = load_file(model)
    with safe_open(model, "pt") as file:
        scaling = json.loads(file.metadata()["cloudhpc"])["scaling"]
    clouds = {(path.name[:3], path.name[9:22]): path for path in granules.rglob("M?D06_L2.*.hdf")}
    tables = []
    for path in sorted(granules.rglob("M?D021KM.*.hdf")):
        cloud = SD(str(clouds[path.name[:3], path.name[9:22]]))
        mask = tiles(cloud.select("Cloud_Mask_1km")[:][:, :, 0].view(np.uint8))
        cloudy = (mask & 0b110 == 0).mean(axis=(2, 3))
        keep = (mask & 0b1100_1001 == 0b1001).all(axis=(2, 3)) & (cloudy >= 0.3)  # determined, day, water
        if not keep.any():
            continue
        platform = "Terra" if path.name.startswith("MOD") else "Aqua"
        pixels = radiances(path, BANDS[platform], keep)
        valid = ~np.isnan(pixels).any(axis=(1, 2, 3))
        keep[keep] = valid
        if not keep.any():
            continue
        mean, std = (torch.tensor(scaling[part][platform])[:, None, None] for part in ("mean", "std"))
        x = features((torch.from_numpy(pixels[valid]) - mean) / std, tensors)
        distance, index = torch.cdist(x, tensors["centroids"]).min(dim=1)
        row, col = np.array(keep.nonzero()) * SIZE
        columns = {"label": index.numpy() + 1, "distance": distance.numpy(), "granule": path.name}
        columns |= {"row": row, "col": col, "cloud_fraction": cloudy[keep]}
        for name in ("Latitude", "Longitude", "Scan_Start_Time", "Sensor_Zenith", "Solar_Zenith"):
            columns[name] = cloud.select(name)[:][(row + 64) // 5, (col + 64) // 5]
        tables.append(pd.DataFrame(columns | properties(cloud, keep)))
    return pd.concat(tables, ignore_index=True)


if __name__ == "__main__":
    label(Path(sys.argv[1]), Path(sys.argv[2])).to_parquet(sys.argv[3])
