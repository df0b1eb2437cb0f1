"""Class frequencies and cloud properties for each period and cell, written as they are found."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from isal import isal_zlib

from cloudhpc.analysis.cells import Cells
from cloudhpc.analysis.census import Census
from cloudhpc.analysis.properties import described, moments, ratio, short
from cloudhpc.analysis.record import CLEAR, Record, Rows, where
from cloudhpc.analysis.sources import THREADS
from cloudhpc.store.hdf5 import amending
from cloudhpc.store.netcdf import write_netcdf

NO_CLASS = -1
WHOLE = 27_720  # Daily shares are most of the work, so they are 16-bit parts of this: exact for up to 12 patches
Plane = tuple[str, tuple[int, ...], bytes]  # a variable, the place in it before the time, and a map, deflated


def write_grid(record: Record, cells: Cells, period: str, path: Path, attributes: dict[str, str]) -> None:
    edges, census = record.edges(period).astype("datetime64[s]"), Census(record, cells)
    times = {"time": ("time", edges[:-1], {"bounds": "time_bounds"})}
    bounds = {"time_bounds": (("time", "ends"), np.stack([edges[:-1], edges[1:]], axis=1))}
    write_netcdf(xr.Dataset(coords=times | bounds), path)
    _declare(path, record, cells, packed := period == "day")

    def counted() -> Iterator[Rows]:
        for rows in record.periods(edges.astype("datetime64[D]")):
            rows["cell"] = cells.index(rows["lat"], rows["lon"])
            census.add(rows, rows["cell"])
            yield rows

    # HDF5's own zlib would take ten times as long as all the rest. ISA-L writes the same format.
    with amending(path) as file, ThreadPoolExecutor(THREADS) as pool:
        variables = dict(file.items())
        periods = pool.map(lambda rows: list(_planes(rows, record, len(cells), packed)), counted(), buffersize=THREADS)
        for step, planes in enumerate(periods):
            for name, place, deflated in planes:
                variables[name].id.write_direct_chunk((*place, step, 0, 0), deflated)
    write_netcdf(census.dataset().assign_attrs(attributes, period=period), path, append=True)


def _declare(path: Path, record: Record, cells: Cells, packed: bool) -> None:
    against, axes = record.attributes()["against"], ("time", "lat", "lon")
    share: dict[str, Any] = {"long_name": f"share of {against}", "units": "1", "coordinates": "label_name"}
    variables = [
        ("frequency", "i2", NO_CLASS, share | {"scale_factor": np.float32(1 / WHOLE)})
        if packed
        else ("frequency", "f4", np.nan, share),
        ("patches", "i4", None, {"long_name": f"number of {against}", "units": "1"}),
        ("dominant", "i2", NO_CLASS, {"long_name": "the most frequent class; the lowest of a tie"}),
        *((short(name), "f4", np.nan, described(name, "mean {} of labelled patches")) for name in record.properties),
    ]
    with netCDF4.Dataset(path, "a") as file:
        for axis, length in zip(("label", "lat", "lon"), (len(record.labels), *cells.shape), strict=True):
            file.createDimension(axis, length)
        for name, kind, fill, attributes in variables:
            own = ("label", *axes) if name == "frequency" else axes
            chunk = (*[1] * (len(own) - 2), *cells.shape)
            created = file.createVariable(name, kind, own, "zlib", shuffle=False, chunksizes=chunk, fill_value=fill)
            created.setncatts(attributes)


def _planes(rows: Rows, record: Record, size: int, packed: bool) -> Iterator[Plane]:
    def deflated(values: np.ndarray, kind: str = "f4") -> bytes:
        return isal_zlib.compress(values.astype(kind, copy=False).data, 1)

    k, patches = len(record.labels), np.bincount(rows["cell"], minlength=size)
    places, counts = np.unique((rows["label"] - record.labels[0]) * np.int32(size) + rows["cell"], return_counts=True)
    kinds, cells = np.divmod(places, size)
    shares, blank = counts / patches[cells], ratio(0, patches).astype(np.float32)
    if packed:
        shares, blank = (WHOLE * shares).round(), np.where(patches, 0, NO_CLASS).astype(np.int16)
    ends = kinds.searchsorted(np.arange(k + 1))
    for kind in range(k):
        plane, own = blank.copy(), slice(ends[kind], ends[kind + 1])
        plane[cells[own]] = shares[own]
        yield "frequency", (kind,), deflated(plane, plane.dtype.str)

    best = np.zeros(size, np.int64)
    np.maximum.at(best, cells, counts * k + (k - 1 - kinds))
    yield "dominant", (), deflated(np.where(patches, record.labels[k - 1 - best % k], NO_CLASS), "i2")
    yield "patches", (), deflated(patches, "i4")
    rows = where(rows, rows["label"] != CLEAR)
    for name in record.properties:
        number, total = moments(rows["cell"], rows[name], size, highest=1)
        yield short(name), (), deflated(ratio(total, number))
