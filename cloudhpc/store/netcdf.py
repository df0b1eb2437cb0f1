"""Datasets as NetCDF that follows the CF conventions."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import cloudhpc

CONVENTIONS = "CF-1.11"
SUFFIXES = (".nc", ".nc4")
TIME = {"units": "seconds since 1970-01-01", "calendar": "proleptic_gregorian", "dtype": "float64"}
TIME_ATTRIBUTES = {"standard_name": "time", "units_metadata": "leap_seconds: none"}


def provenance(command: str, settings: Mapping[str, Any]) -> dict[str, str]:
    history = f"cloudhpc {cloudhpc.__version__} {command}: {json.dumps(settings, default=str)}"
    return {"Conventions": CONVENTIONS, "title": f"cloudhpc {command}", "history": history}


def write_netcdf(data: xr.Dataset, path: Path, append: bool = False) -> None:
    # Cell bounds are neither auxiliary coordinates nor data to CF, and may have no fill value.
    bounds = [name for name in data.coords if str(name).endswith("_bounds")]
    data, encoding = data.reset_coords(bounds).copy(), {}
    for name, variable in data.variables.items():
        own: dict[str, Any] = {"_FillValue": None} if name in data.dims or name in bounds else {}
        if variable.dtype.kind == "M":
            own |= TIME
            variable.attrs |= {} if name in bounds else TIME_ATTRIBUTES
        elif variable.ndim > 1 and np.issubdtype(variable.dtype, np.number) and name not in bounds:
            own |= {"zlib": True, "complevel": 1}
        encoding[name] = own
    data.to_netcdf(path, mode="a" if append else "w", engine="netcdf4", encoding=encoding)
