"""Where each class lies over a whole record, and its properties."""

import numpy as np
import xarray as xr

from cloudhpc.analysis.cells import Cells
from cloudhpc.analysis.properties import class_statistics, described, moments, ratio, short
from cloudhpc.analysis.record import Record, Rows

MAP = ("label", "lat", "lon")


class Census:
    def __init__(self, record: Record, cells: Cells) -> None:
        self.record, self.cells = record, cells
        size = len(record.labels) * len(cells)
        self.counts = np.zeros(size, np.int64)
        self.unknown, self.sums = ({name: np.zeros(size, kind) for name in record.properties} for kind in ("i4", "f8"))
        self.moments = {name: np.zeros((3, len(record.labels))) for name in record.properties}

    def add(self, rows: Rows, cell: np.ndarray) -> None:
        kind = (rows["label"] - self.record.labels[0]).astype(np.intp)
        place = kind * len(self.cells) + cell
        np.add.at(self.counts, place, 1)
        for name in self.record.properties:
            known = np.isfinite(rows[name])
            np.add.at(self.sums[name], place, np.where(known, rows[name], 0).astype(float))
            np.add.at(self.unknown[name], place[~known], np.int32(1))
            self.moments[name] += moments(kind, rows[name], len(self.record.labels))

    def dataset(self) -> xr.Dataset:
        shape = (len(self.record.labels), *self.cells.shape)
        counts, attributes = self.counts.reshape(shape), self.record.attributes()
        share = {"long_name": f"share of {attributes['against']}, over the whole period", "units": "1"}
        totals = counts.sum(axis=(1, 2))
        variables = {
            "mean_frequency": (MAP, ratio(counts, counts.sum(axis=0)).astype(np.float32), share),
            "total_patches": (MAP[1:], counts.sum(axis=0).astype(float), {"long_name": "patches", "units": "1"}),
            "class_frequency": ("label", totals / totals.sum(), share),
        }
        for name, sums in self.sums.items():
            means = ratio(sums, self.counts - self.unknown[name]).reshape(shape).astype(np.float32)
            variables[f"mean_{short(name)}"] = (MAP, means, described(name, "mean {} of the class in the cell"))
        coordinates = self.record.coordinates() | self.cells.coordinates()
        return xr.Dataset(variables | class_statistics(self.moments), coordinates, attributes)


def take_census(record: Record, cells: Cells) -> xr.Dataset:
    census = Census(record, cells)
    for _, rows in record.slices(record.edges("day")):
        census.add(rows, cells.index(rows["lat"], rows["lon"]))
    return census.dataset()
