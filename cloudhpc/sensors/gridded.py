"""Opens users' gridded data with xarray, which would load a coordinate however long it claims to be."""

import math
from pathlib import Path
from typing import Any

import xarray as xr

from cloudhpc.errors import InputError

LONGEST_AXIS = 5_000_000  # a century has 880,000 hours
MOST_GRID_POINTS = 10**8  # ERA5's globe has a million


def open_gridded(path: Path, **options: Any) -> xr.Dataset:
    data = xr.open_dataset(path, create_default_indexes=False, decode_times=False, **options)
    points = [length for axis, length in data.sizes.items() if str(axis).startswith(("lat", "lon"))]
    if max(data.sizes.values(), default=0) > LONGEST_AXIS or math.prod(points) > MOST_GRID_POINTS:
        limits = f"{LONGEST_AXIS:,} along an axis, and {MOST_GRID_POINTS:,} grid points"
        raise InputError(path, f"claims the sizes {dict(data.sizes)}; the limits are {limits}")
    data.close()
    return xr.open_dataset(path, **options)
