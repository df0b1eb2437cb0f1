"""ERA5 in NetCDF, from either download service, split over files in any way."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from cloudhpc.errors import InputError, require
from cloudhpc.sensors.gridded import open_gridded
from cloudhpc.sensors.listing import Inputs, files_of
from cloudhpc.store.netcdf import SUFFIXES

NEW_NAMES = {
    "valid_time": "time",
    "pressure_level": "level",
    "isobaricInhPa": "level",
    "latitude": "lat",
    "longitude": "lon",
}
AXES = ("time", "level", "lat", "lon")
HOUR, LONGEST_REACH = np.timedelta64(3600, "s"), np.timedelta64(12 * 3600, "s")
ROUNDING = 1e-4  # degrees


@dataclass(frozen=True)
class Part:
    """A variable in one file."""

    path: Path
    array: xr.DataArray

    def read(self, **where: object) -> np.ndarray:
        """In the order of AXES. The old service splits final and preliminary data along `expver`."""
        try:
            some = self.array.isel(where).load()
        except (OSError, RuntimeError) as error:
            raise InputError(self.path, f"is damaged: {error}") from None
        if "expver" in some.dims:
            some = some.sortby("expver")
            some = some.isel(expver=0, drop=True).fillna(some.isel(expver=-1, drop=True))
        return some.transpose(*AXES, missing_dims="ignore").values


class Field:
    """A variable in all its files."""

    def __init__(self, name: str, parts: list[Part]) -> None:
        self.name, self.parts = name, parts
        self.attributes = {
            key: parts[0].array.attrs.get(key, name * (key != "units")) for key in ("long_name", "units")
        }
        self.times = np.unique(np.concatenate([part.array["time"].values for part in parts])).astype("datetime64[s]")
        self.levels = np.unique([level for part in parts for level in part.array.indexes.get("level", ())])
        # Monthly means are stamped with their month's first day, and not always with midnight.
        self.months = self.times.astype("datetime64[M]")
        on_the_first = (self.times.astype("datetime64[D]") == self.months).all()
        self.monthly = on_the_first and 1 < len(np.unique(self.months)) == len(self.times)
        self.places = defaultdict(list)
        for part in parts:
            for step, time in enumerate(self.times.searchsorted(part.array["time"].values.astype("datetime64[s]"))):
                self.places[time].append((part, step))

    def at(
        self, time: np.ndarray, lat: np.ndarray, lon: np.ndarray, within: np.timedelta64 | None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the points, and their nearest values (point, level). Points outside the data never come."""
        steps = self._steps(time, within)
        for step, points in pd.Series(steps).groupby(steps).indices.items():
            values = np.full((len(points), max(1, len(self.levels))), np.nan)
            for part, place in self.places.get(step, ()):
                rows = _nearest(part.array["lat"].values, lat[points], cyclic=False)
                cols = _nearest(part.array["lon"].values, lon[points], cyclic=True)
                if len(inside := np.flatnonzero((rows >= 0) & (cols >= 0))):
                    rows, cols = rows[inside], cols[inside]
                    box = {"lat": slice(rows.min(), rows.max() + 1), "lon": slice(cols.min(), cols.max() + 1)}
                    found = part.read(time=place, **box)[..., rows - rows.min(), cols - cols.min()]
                    target = np.ix_(inside, self.levels.searchsorted(part.array.indexes.get("level", [0])))
                    values[target] = np.where(np.isnan(values[target]), np.atleast_2d(found).T, values[target])
            if (known := np.isfinite(values).any(axis=1)).any():
                yield points[known], values[known]

    def _steps(self, time: np.ndarray, within: np.timedelta64 | None) -> np.ndarray:
        index, time = pd.DatetimeIndex(self.times), time.astype("datetime64[s]")
        if self.monthly:
            return pd.Index(self.months.astype(time.dtype)).get_indexer(
                time.astype(self.months.dtype).astype(time.dtype)
            )
        if within is None:
            within = min((np.diff(self.times).min() if len(index) > 1 else HOUR) // 2, LONGEST_REACH)
        return np.where(np.isnat(time), -1, index.get_indexer(time, "nearest", tolerance=within))


def era5_files(inputs: Inputs) -> list[Path]:
    files = files_of(inputs)
    for file in files:
        if file.suffix in (".grib", ".grb", ".zip") and not any(other.suffix == ".nc" for other in files):
            raise InputError(file, "is not NetCDF; unpack it, or ask the download service for NetCDF")
    files = [file for file in files if file.suffix in SUFFIXES]
    require(files, f"found no NetCDF file in {inputs}")
    return files


def open_fields(files: Sequence[Path], names: Sequence[str] = ()) -> list[Field]:
    """By default, every variable."""
    parts = defaultdict(list)
    for path in files:
        try:
            data = open_gridded(path, engine="netcdf4", cache=False)
        except (OSError, ValueError) as error:
            raise InputError(path, f"is not NetCDF. If it is a zip archive, unpack it ({error})") from None
        data = data.rename(
            {old: new for old, new in NEW_NAMES.items() if old in data.variables and new not in data.dims}
        )
        data = data.expand_dims([axis for axis in AXES if axis in data.coords and axis not in data.dims])
        usable = [name for name in data if {"time", "lat", "lon"} <= set(data[name].dims) <= {*AXES, "expver"}]
        if not usable or data["time"].dtype.kind != "M":
            raise InputError(path, "is not ERA5: it has no variable over time, latitude and longitude")
        for name in usable:
            parts[str(name), "level" in data[name].dims].append(Part(path, data[name]))
    known = sorted({name for name, _ in parts})
    for name in names:
        require(name in known, f"ERA5 has no variable {name!r} in these files, only {', '.join(known)}")
    # The geopotential is z both on levels and at the surface.
    return [
        Field(name if layered or (name, True) not in parts else f"surface_{name}", own)
        for (name, layered), own in parts.items()
        if name in (names or known)
    ]


def _nearest(axis: np.ndarray, values: np.ndarray, cyclic: bool) -> np.ndarray:
    """Each value's nearest place on the axis, or -1 unless it lies between two neighbouring points."""
    axis, values = (np.asarray(one, float) % 360 if cyclic else np.asarray(one, float) for one in (axis, values))
    points, places = np.unique(axis, return_index=True)
    gaps = np.diff(points)
    step = np.sort(gaps)[(len(gaps) - 1) // 2] if len(gaps) else 0
    ends = (points[-1] - 360, points[0] + 360) if cyclic else (-np.inf, np.inf)
    points, places = np.r_[ends[0], points, ends[1]], np.r_[places[-1], places, places[0]]
    above = points.searchsorted(values).clip(1, len(points) - 1)
    nearest = above - (values - points[above - 1] < points[above] - values)
    inside = (points[above] - points[above - 1] <= 1.5 * step) | (np.abs(points[nearest] - values) <= ROUNDING)
    return np.where(inside & np.isfinite(values), places[nearest], -1)
