"""Each class's trend in each cell, in percent of its mean."""

from typing import Any

import numpy as np
import xarray as xr
from scipy.stats import false_discovery_control

from cloudhpc.analysis.cells import Cells
from cloudhpc.analysis.census import MAP
from cloudhpc.analysis.properties import ratio
from cloudhpc.analysis.record import Record
from cloudhpc.analysis.regression import SHORTEST_RECORD, Fit, Regression, years_of
from cloudhpc.errors import require

FEWEST_PATCHES = 30  # of a class in a cell; below that, p-values are not to be trusted


def shortfall(record: Record) -> str | None:
    """Why the record can have no trends, if it can't."""
    years = years_of(record.days.index.to_numpy().astype("datetime64[D]"))
    if years < SHORTEST_RECORD:
        return f"trends need patches from {SHORTEST_RECORD} calendar years, and these are from {years}"
    return None


def find_trends(record: Record, cells: Cells, confidence: float = 0.95, false_discoveries: float = 0.05) -> xr.Dataset:
    require(not (problem := shortfall(record)), str(problem))
    edges, shape = record.edges("month"), (len(record.platforms), len(record.labels), len(cells))
    regression = Regression(edges[:-1].astype("datetime64[M]"), *shape)
    for rows in record.periods(edges):
        kind = rows["platform"].astype(np.intp) * shape[1] + (rows["label"] - record.labels[0])
        counts = np.bincount(kind * shape[2] + cells.index(rows["lat"], rows["lon"]), minlength=np.prod(shape))
        regression.add(counts.reshape(shape).sum(axis=1), counts.reshape(shape))
    found, patches = regression.solve(), regression.totals.sum(axis=(0, 1))
    del regression

    span, attributes = (len(edges) - 1) / 120, record.attributes()
    options = {"span": span, "confidence": confidence, "false_discoveries": false_discoveries}
    variables: dict[str, Any] = {
        name: (MAP, values.reshape(-1, *cells.shape), own)
        for name, (values, own) in _in_percent(found.cells, patches, **options).items()
    }
    for name, (values, own) in _in_percent(found.pooled, patches.sum(axis=1, keepdims=True), **options).items():
        variables[f"region_{name}"] = ("label", values[:, 0], own | {"long_name": f"{own['long_name']}, in the region"})
    adjusted = {"long_name": "monthly frequency in the region, without seasons or platform offsets", "units": "1"}
    variables["region_series"] = (("label", "time"), found.series, adjusted)
    coordinates = record.coordinates() | cells.coordinates() | {"time": edges[:-1].astype("datetime64[s]")}
    return xr.Dataset(variables, coordinates, attributes | {"confidence": confidence, "fdr": false_discoveries})


def _in_percent(
    fit: Fit, patches: np.ndarray, span: float, confidence: float, false_discoveries: float
) -> dict[str, Any]:
    p_value = fit.p_value()
    tested = (patches >= FEWEST_PATCHES) & np.isfinite(p_value) & (fit.mean > 0)
    percent, q_value = ratio(100, np.where(tested, fit.mean, 0)), np.full(tested.shape, np.nan)
    q_value[tested] = false_discovery_control(p_value[tested]) if tested.any() else ()
    half_width, rate = fit.half_width(confidence), "percent/(10 year)"
    fields = {
        "frequency": (np.where(fit.mean >= 0, fit.mean, np.nan), "mean frequency, at the middle of the record", "1"),
        "trend": (fit.slope * percent, "linear trend in a decade, over the mean", rate),
        "trend_low": ((fit.slope - half_width) * percent, f"lower end of the {confidence:.1%} interval", rate),
        "trend_high": ((fit.slope + half_width) * percent, f"upper end of the {confidence:.1%} interval", rate),
        "change": (fit.slope * percent * span, "linear change over the whole record, over the mean", "percent"),
        "p_value": (np.where(tested, p_value, np.nan), "two-sided p-value of the trend", "1"),
        "q_value": (q_value, "Benjamini-Hochberg adjusted p-value, over all cells and classes", "1"),
    }
    variables = {
        name: (values.astype(np.float32), {"long_name": meaning, "units": units})
        for name, (values, meaning, units) in fields.items()
    }
    flags = {"flag_values": np.array([0, 1], np.int8), "flag_meanings": "not_significant significant"}
    meaning = {"long_name": f"discovery at a false-discovery rate of {false_discoveries:g}"}
    return variables | {"significant": ((q_value <= false_discoveries).astype(np.int8), meaning | flags)}
