"""ERA5 at the patches: each group's weighted mean, deviation and, for cloud cover, quartiles."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from cloudhpc.analysis.properties import mean_and_deviation
from cloudhpc.analysis.record import Record, Rows, where
from cloudhpc.analysis.selection import Selection
from cloudhpc.errors import InputError, require
from cloudhpc.sensors.era5 import Field

log = logging.getLogger(__name__)

COVER, BINS = "cc", 1000  # it is mostly 0, so its deviation says little
QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
SUBSETS = ["labelled", "neighbours"]


class _Statistics:
    def __init__(self, field: Field, groups: int) -> None:
        self.field, levels = field, max(1, len(field.levels))
        self.sums, self.patches = np.zeros((3, groups, levels)), np.zeros(groups, np.int64)
        self.histogram = np.zeros((groups, levels, BINS + 1)) if field.name == COVER else None

    def add(self, group: np.ndarray, weight: np.ndarray, values: np.ndarray) -> None:
        known = np.isfinite(values)
        values = np.where(known, values, 0)
        member = sparse.coo_array((weight, (group, np.arange(len(group)))), (len(self.patches), len(group))).tocsr()
        self.sums += [member @ powers for powers in (known.astype(float), values, values**2)]
        self.patches += np.bincount(group, minlength=len(self.patches))
        if self.histogram is not None:
            bins = (values.clip(0, 1) * BINS).round().astype(np.intp)
            np.add.at(self.histogram, (group[:, None], np.arange(values.shape[1]), bins), weight[:, None] * known)

    def dataset(self, groups: dict[str, Any]) -> xr.Dataset:
        name, shape, about = self.field.name, [len(labels) for labels in groups.values()], self.field.attributes
        found = dict(zip((name, f"{name}_std"), mean_and_deviation(self.sums), strict=True))
        if self.histogram is not None:
            below = self.histogram.cumsum(axis=2)
            for suffix, share in QUARTILES.items():
                quartile = (below < share * below[..., -1:]).sum(axis=2) / BINS
                found[f"{name}_{suffix}"] = np.where(self.sums[0] > 0, quartile, np.nan)
        levels = {"level": ("level", self.field.levels, {"units": "hPa"})} if len(self.field.levels) else {}
        axes, lengths = [*groups, *levels], [*shape, *[-1] * len(levels)]
        variables = {key: (axes, values.reshape(lengths), about) for key, values in found.items()}
        return xr.Dataset(variables | {f"{name}_patches": ([*groups], self.patches.reshape(shape))}, groups | levels)


def match(fields: Sequence[Field], batches: Iterable[Rows], groups: dict[str, Any], within: Any) -> xr.Dataset:
    """Rows have a `weight`, and a `group`: a flat place among the `groups`, which are the result's axes."""
    shape = [len(labels) for labels in groups.values()]
    patches = np.zeros(np.prod(shape), np.int64)
    statistics = [_Statistics(field, len(patches)) for field in fields]
    for rows in batches:
        patches += np.bincount(rows["group"], minlength=len(patches))
        for own in statistics:
            for points, values in own.field.at(rows["time"], rows["lat"], rows["lon"], within):
                own.add(rows["group"][points], rows["weight"][points], values)
    first, total = fields[0], patches.sum()
    covered = f"{first.name} runs from {first.times[0]} to {first.times[-1]}"
    require(any(own.patches.any() for own in statistics), f"no patch lies within ERA5's area and times ({covered})")
    for own in statistics:
        if missed := total - own.patches.sum():
            log.warning(f"{own.field.name}: {missed:,} of {total:,} patches have no value, as ERA5 doesn't cover them")
    data = xr.merge([own.dataset(groups) for own in statistics], join="outer", compat="no_conflicts")
    return data.assign(patches=([*groups], patches.reshape(shape))).assign_attrs(
        fields=" ".join(one.name for one in fields)
    )


def of_classes(record: Record, fields: Sequence[Field], within: Any) -> xr.Dataset:
    def batches() -> Iterator[Rows]:
        for _, rows in record.slices(record.edges("day")):
            yield rows | {"group": rows["label"] - record.labels[0], "weight": np.ones(len(rows["label"]))}

    data = match(fields, batches(), {"label": record.labels}, within)
    return data.assign_coords(record.coordinates()).assign_attrs(record.attributes())


def of_neighbours(path: Path, selection: Selection, fields: Sequence[Field], within: Any) -> xr.Dataset:
    """For each human label, its patches and their neighbours, all weighted by the labelled patch's agreement."""
    by_class = selection.platform or selection.classes != "model" or selection.against != "labelled"
    require(not by_class, "--platform, --classes and --against are for atlases and tables, not for neighbours")
    try:
        found = xr.load_dataset(path, engine="netcdf4", drop_variables="picture")
        group = 2 * found["pattern"].values.searchsorted(found["query_pattern"].values)
    except (OSError, KeyError):
        raise InputError(path, "is not an atlas, a CSV table, or a file from `cloudhpc neighbors --labels`") from None
    weight, count, place = found["query_agreement"].values, found.sizes["rank"], ("time", "lat", "lon")
    labelled = {name: found[f"query_{name}"].values for name in place} | {"group": group, "weight": weight}
    near = {name: found[name].values.ravel() for name in place}
    near |= {"group": (group + 1).repeat(count), "weight": weight.repeat(count)}
    batches = [
        where(rows, selection.in_period(rows["time"]) & selection.in_region(rows["lat"], rows["lon"]))
        for rows in (labelled, near)
    ]
    return match(fields, batches, {"pattern": found["pattern"].values, "subset": SUBSETS}, within)
