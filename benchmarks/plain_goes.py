"""GOES crops as one would script them with xarray. It is told where they lie, which spares it the navigation.

python -m benchmarks.plain_goes SCENES CORNERS.csv OUT.nc
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import distance_transform_edt

SIZE = 256


def write_crops(scenes: Path, corners: Path, out: Path) -> None:
    paths, table, crops = {path.name: path for path in scenes.rglob("*.nc")}, pd.read_csv(corners), []
    for name, own in table.groupby("granule", sort=False):
        with xr.open_dataset(paths[name]) as scene:
            old = "invalid_due_to_clear_conditions_qf" in scene["DQF"].flag_meanings
            for row, col in zip(own["row"], own["col"], strict=True):
                depth, flags = (scene[key][row : row + SIZE, col : col + SIZE].values for key in ("COD", "DQF"))
                if old:
                    depth[np.nan_to_num(flags).astype(int) & 30 == 6] = 0
                if (missing := np.isnan(depth)).any():
                    depth = depth[tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))]
                crops.append(depth)
    depths = xr.DataArray(np.stack(crops, dtype=np.float32), dims=("patch", "y", "x"))
    cloudy = depths.where(depths > 0)
    statistics = {"cot_mean": cloudy.mean(("y", "x")), "cot_std": cloudy.std(("y", "x"))}
    xr.Dataset({"pixels": depths.clip(max=50), **statistics}).to_netcdf(out)


if __name__ == "__main__":
    write_crops(*map(Path, sys.argv[1:]))
