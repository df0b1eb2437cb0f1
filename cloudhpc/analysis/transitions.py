"""How classes follow one another within cells.

A visit is one overpass of one cell. It takes the class of the patch nearest the cell's centre, since a vote
among several would favour the common classes.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from cloudhpc.analysis.cells import Cells
from cloudhpc.analysis.durations import seconds_of
from cloudhpc.analysis.properties import ratio
from cloudhpc.analysis.record import Record, Rows, where
from cloudhpc.errors import require

NEXT, LONGEST_TO_NEXT = "next", "36h"
OVERPASS = 240  # seconds: the longest pause within a visit
MARGIN = np.timedelta64(1, "h")  # so that a visit at midnight is seen whole
TIME_BITS, LABEL_BITS = 36, 16  # a key is a cell and a time, in seconds from EPOCH
EPOCH = np.datetime64("1800-01-01T00:00:00")


@dataclass(frozen=True)
class Lag:
    seconds: int  # 0 for the visit before
    tolerance: int
    wording: str

    @classmethod
    def parse(cls, lag: str, tolerance: str | None) -> Self:
        if lag == NEXT:
            return cls(0, seconds_of(limit := tolerance or LONGEST_TO_NEXT), f"the next visit, within {limit}")
        seconds = seconds_of(lag)
        slack = seconds_of(tolerance) if tolerance else seconds // 4
        require(slack < seconds, f"the lag ({lag}) must be above 0 and longer than its tolerance")
        return cls(seconds, slack, f"{lag} later, give or take {tolerance or f'{slack / 3600:.3g}h'}")


def find_transitions(record: Record, cells: Cells, lag: Lag) -> xr.Dataset:
    k, size = len(record.labels), len(cells)
    counts, margins = np.zeros(k * k, np.int64), np.zeros((2, 4 * size * k), np.int32)
    pause = min(OVERPASS, (lag.seconds - lag.tolerance) // 2) if lag.seconds else OVERPASS
    recent: Rows = {"key": np.empty(0, np.int64), "kind": np.empty(0, np.int16)}
    for edges, rows in record.slices(record.edges("day"), MARGIN):
        start, stop = (edges[[0, -1]] - EPOCH).astype(np.int64)
        visits = _visits(rows, cells, pause, record.labels[0])
        visits = where(visits, (_second(visits["key"]) >= start) & (_second(visits["key"]) < stop))
        recent = {name: np.concatenate([recent[name], values]) for name, values in visits.items()}
        recent = where(recent, recent["key"].argsort(kind="stable"))
        earlier, paired = _earlier(recent["key"], visits["key"], lag)
        before, after = recent["kind"][earlier[paired]].astype(np.intp), where(visits, paired)
        counts += np.bincount(before * k + after["kind"], minlength=k * k)
        seasons = (edges.astype("datetime64[M]").astype(np.int64) + 1) // 3 % 4
        stratum = seasons[(_second(after["key"]) - start) // 86_400] * size + (after["key"] >> TIME_BITS)
        for margin, kinds in zip(margins, (before, after["kind"]), strict=True):
            np.add.at(margin, stratum * k + kinds, np.int32(1))
        recent = where(recent, _second(recent["key"]) >= stop - lag.seconds - lag.tolerance)
    return _dataset(counts.reshape(k, k), margins.reshape(2, -1, k), record).assign_attrs(lag=lag.wording)


def _second(keys: np.ndarray) -> np.ndarray:
    return keys & (2**TIME_BITS - 1)


def _visits(rows: Rows, cells: Cells, pause: int, first_label: int) -> Rows:
    """Sorted by key."""
    north, east = cells.positions(rows["lat"], rows["lon"])
    row, col = north.astype(np.int64), east.astype(np.int64)
    keys = (row * cells.shape[1] + col) << TIME_BITS | (rows["time"].astype(EPOCH.dtype) - EPOCH).view(np.int64)
    offsets = ((north - row - 0.5) ** 2 + (east - col - 0.5) ** 2) * 2**30
    order = keys.argsort()
    keys, ranked = keys[order], (offsets.astype(np.int64) << LABEL_BITS | (rows["label"] - first_label))[order]
    firsts = np.flatnonzero(np.diff(keys, prepend=-(2**TIME_BITS)) > pause)
    return {"key": keys[firsts], "kind": (np.minimum.reduceat(ranked, firsts) & (2**LABEL_BITS - 1)).astype(np.int16)}


def _earlier(keys: np.ndarray, later: np.ndarray, lag: Lag) -> tuple[np.ndarray, np.ndarray]:
    """For each later visit, the place of the one nearest a lag before it, and whether that is near enough."""
    wanted = later - lag.seconds
    above = keys.searchsorted(wanted)
    below = np.maximum(above - 1, 0)
    nearest = np.where((keys[above] - wanted < wanted - keys[below]) & (keys[above] < later), above, below)
    return nearest, (np.abs(keys[nearest] - wanted) <= lag.tolerance) & (keys[nearest] < later)


def _dataset(counts: np.ndarray, margins: np.ndarray, record: Record) -> xr.Dataset:
    local = np.zeros(counts.shape)
    for before, after in zip(*(np.array_split(margin, 1 + margin.size // 2**22) for margin in margins), strict=True):
        local += (before / np.maximum(before.sum(axis=1, keepdims=True), 1)).T @ after
    starts = counts.sum(axis=1, keepdims=True)
    overall = np.broadcast_to(ratio(counts.sum(axis=0), counts.sum()), counts.shape)
    fields = {
        "count": (counts, "pairs of visits"),
        "probability": (ratio(counts, starts), "chance of the next class, given the class"),
        "expected": (ratio(local, starts), "that chance, were visits independent within each cell and season"),
        "expected_pooled": (overall, "that chance, were all visits independent"),
        "ratio": (ratio(counts, local), "probability over expected"),
    }
    variables = {
        name: (("label", "next"), values, {"long_name": meaning, "units": "1"})
        for name, (values, meaning) in fields.items()
    }
    return xr.Dataset(variables, record.coordinates() | record.coordinates("next"), record.attributes())
