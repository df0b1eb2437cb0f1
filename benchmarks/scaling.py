"""Each command as a whole process, on simulated arrays of an odd shape, at one size and at ten times that."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.timing import cost

SIZES = (5_000, 50_000)
SIDE = 50
COMMANDS = [
    "patches scenes.nc --out store.h5",
    "train dino store.h5 --out run --preset small --steps 40",
    "cluster store.h5 --run run --out model.safetensors",
    "embed store.h5 --model model.safetensors --out features.nc",
    "label scenes.nc --model model.safetensors --out atlas",
    "neighbors store.h5 --model model.safetensors --patch 7 --out neighbors.nc",
    "evaluate store.h5 --model model.safetensors --out evaluation",
    "profiles atlas --era5 era5.nc --out profiles.nc",
    "report atlas --store store.h5 --model model.safetensors --out report.html",
]


def simulate(folder: Path, count: int) -> None:
    random, hours = np.random.default_rng(0), pd.date_range("2020", periods=count // 25, freq="h")
    pixels = random.standard_normal((count, SIDE, SIDE), np.float32).cumsum(axis=1, dtype=np.float32)
    places = {"time": hours.repeat(25), "lat": random.uniform(5, 20, count), "lon": random.uniform(-60, -40, count)}
    scenes = {name: ("scene", values) for name, values in places.items()}
    xr.Dataset({"pixels": (("scene", "y", "x"), pixels), **scenes}).to_netcdf(folder / "scenes.nc")
    axes = {"valid_time": hours, "pressure_level": np.arange(1000, 100, -100)}
    axes |= {"latitude": np.arange(20, 4.9, -0.25), "longitude": np.arange(-60, -39.9, 0.25)}
    air = random.standard_normal(tuple(map(len, axes.values())), np.float32) + 280
    xr.Dataset({"t": (tuple(axes), air, {"units": "K"})}, axes).to_netcdf(folder / "era5.nc")


def main() -> None:
    costs = []
    for count in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            simulate(Path(folder), count)
            costs.append([cost(command.split(), Path(folder)) for command in COMMANDS])
    print(f"| Command | {' | '.join(f'{count:,} patches' for count in SIZES)} |\n|---|---|---|")
    for command, *own in zip(COMMANDS, *costs, strict=True):
        print(f"| `{command.split()[0]}` | {' | '.join(own)} |")


if __name__ == "__main__":
    main()
