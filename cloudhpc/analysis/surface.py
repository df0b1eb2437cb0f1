"""The trend of an ERA5 surface field, by the regression that class trends use."""

import logging

import numpy as np
import xarray as xr

from cloudhpc.analysis.cells import Cells
from cloudhpc.analysis.properties import moments
from cloudhpc.analysis.regression import SHORTEST_RECORD, Regression, years_of
from cloudhpc.analysis.selection import Selection
from cloudhpc.sensors.era5 import Field

log = logging.getLogger(__name__)

CONFIDENCE = 0.95
VALUES_AT_A_TIME = 2**23


def cells_of(fields: list[Field], selection: Selection, step: float) -> Cells:
    if selection.region:
        return Cells.over(selection.region, step, 1)
    lat, lon = (np.concatenate([part.array[axis] for one in fields for part in one.parts]) for axis in ("lat", "lon"))
    return Cells.holding(lat, lon % 360, step)


def surface_trend(field: Field, cells: Cells, selection: Selection) -> xr.Dataset:
    """Empty if the record is too short. Grid points count by their area."""
    times = field.times[selection.in_period(field.times)].astype("datetime64[M]")
    if years_of(times) < SHORTEST_RECORD:
        log.info(f"{field.name} has no trend: that needs ERA5 from {SHORTEST_RECORD} calendar years")
        return xr.Dataset()
    months = np.arange(times[0], times[-1] + np.timedelta64(1, "M"))
    regression = Regression(months, 1, 1, len(cells))
    sums = np.zeros((len(months), 2, len(cells)))
    for part in field.parts:
        lat, lon, time = (part.array[axis].values for axis in ("lat", "lon", "time"))
        inside = np.broadcast_to(selection.in_region(lat[:, None], lon), (len(lat), len(lon)))
        rows, cols = np.nonzero(inside)
        if not len(rows):
            continue
        box = {"lat": slice(rows.min(), rows.max() + 1), "lon": slice(cols.min(), cols.max() + 1)}
        cell, steps = cells.index(lat[rows], lon[cols]), np.flatnonzero(selection.in_period(time))
        month = (time.astype("datetime64[M]") - months[0]).astype(np.int64)
        for start in range(0, len(steps), length := max(1, VALUES_AT_A_TIME // inside.size)):
            some = steps[start : start + length]
            values = part.read(time=some, **box)[:, inside[*box.values()]]
            for own in np.unique(month[some]):
                chosen = values[month[some] == own]
                sums[own] += moments(np.tile(cell, len(chosen)), chosen.ravel(), len(cells), highest=1)
    coordinates = cells.coordinates()
    sums *= np.cos(np.radians(coordinates["lat"][1])).repeat(cells.shape[1])
    for weights, totals in sums:
        regression.add(weights[None], totals[None, None])
    found, variables = regression.solve(), {}
    about = {"long_name": field.attributes["long_name"], "units": f"{field.attributes['units']}/(10 year)"}
    for prefix, fit, axes in (("", found.cells, ("lat", "lon")), ("region_", found.pooled, ())):
        for suffix, side in (("", 0), ("_low", -1), ("_high", 1)):
            values = (fit.slope + side * fit.half_width(CONFIDENCE)).reshape(cells.shape if axes else ())
            variables[f"{field.name}_{prefix}trend{suffix}"] = (axes, values, about)
    return xr.Dataset(variables, coordinates)
