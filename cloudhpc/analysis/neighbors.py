"""The patches of a store that are nearest to given ones in a model's features."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr
from torch import Tensor

from cloudhpc.analysis.pictures import Pictures
from cloudhpc.analysis.portraits import IMAGE, NONE, PICTURE
from cloudhpc.analysis.sample import Features
from cloudhpc.errors import InputError, require
from cloudhpc.sensors.listing import Inputs, find
from cloudhpc.sensors.reader import TIMEOUT, Failure, Reader
from cloudhpc.sensors.registry import restore

MOST_QUERIES, MOST_NEIGHBOURS = 100_000, 1000
PICTURED_QUERIES, PICTURED_NEIGHBOURS = 8, 10
ROWS_AT_A_TIME = 2048


class Queries(NamedTuple):
    features: Tensor
    table: pd.DataFrame  # `patch` in the store or NONE, its whereabouts, and any `pattern` and `agreement`
    pictured: np.ndarray  # places in the table
    pictures: np.ndarray


def from_store(source: Features, pictures: Pictures, table: pd.DataFrame) -> Queries:
    patches, count = table["patch"].to_numpy(), len(source.store)
    require(len(patches) <= MOST_QUERIES, f"{len(patches):,} patches to look up is past the limit of {MOST_QUERIES:,}")
    for patch in patches[(patches < 0) | (patches >= count)][:1]:
        raise InputError(source.store.path, f"has no patch {patch}; they run from 0 to {count - 1}")
    pictured = np.arange(len(table))
    if "pattern" in table:  # the best agreed of each
        pictured = table.groupby("pattern")["agreement"].idxmax().to_numpy()
    (distinct, which), pictured = np.unique(patches, return_inverse=True), pictured[:PICTURED_QUERIES]
    table = table.assign(**source.whereabouts(patches))
    return Queries(source.of(distinct)[which], table, pictured, pictures.of(patches[pictured], PICTURE))


def from_scene(source: Features, pictures: Pictures, inputs: Inputs, out: Path) -> Queries:
    """All the patches that labelling would take from these files."""
    sensor = restore(source.model.recipe.source)
    granules = sensor.granules(find(inputs, out, type(sensor))[1])
    require(len(granules) <= 100, f"--scene takes up to 100 granules, not {len(granules):,}")
    pieces, tables = [], []
    for cut in Reader(sensor.cut, TIMEOUT, None)(granules[:]):
        if isinstance(cut, Failure):
            raise InputError(*cut)
        if len(cut.pixels):
            pieces.append((cut.pixels, cut.columns["platform"]))
            tables.append(pd.DataFrame(cut.columns))
    require(pieces, f"no patch of {granules[:1][0].path} passes the model's rules")
    table = pd.concat(tables, ignore_index=True)
    table = table.reindex(columns=source.naming).astype({"time": "datetime64[ms]"}).assign(patch=NONE)
    pictured = np.unique(np.linspace(0, len(pieces[0][0]) - 1, PICTURED_QUERIES).astype(int))
    shown = pictures.of_pixels(pieces[0][0][pictured], pieces[0][1][pictured], PICTURE)
    return Queries(source.of_pixels(pieces), table, pictured, shown)


def find_neighbours(source: Features, pictures: Pictures, queries: Queries, count: int, apart: int) -> xr.Dataset:
    """A patch is never its own neighbour, nor is any within `apart` seconds of it."""
    everyone = pd.DataFrame(source.whereabouts(np.arange(len(source.store))))
    labels, places, distances = _search(source, queries, everyone, min(count, len(everyone) - 1), apart)
    found = np.isfinite(distances)
    require(found.any(), "no patch is left to be a neighbour; try a shorter --apart")
    axes, table = ("query", "rank"), queries.table.assign(label=source.classify(queries.features)["label"])
    columns = {name: everyone[name].to_numpy()[places] for name in everyone}
    columns |= {"patch": places, "label": labels[places], "distance": distances}
    blanks: dict[str, Any] = {"O": "", "M": np.datetime64("NaT", "ms"), "f": np.nan, "i": NONE}
    variables: dict[str, Any] = {
        name: (axes, np.where(found, own, blanks[own.dtype.kind])) for name, own in columns.items()
    }
    variables |= {f"query_{name}": ("query", table[name].to_numpy()) for name in table}
    near = pictures.of(places[queries.pictured, :PICTURED_NEIGHBOURS], PICTURE)
    data = xr.Dataset(variables, {"rank": np.arange(places.shape[1]) + 1, "class_label": np.arange(source.k) + 1})
    data = data.assign(
        pictured_query=("pictured", queries.pictured),
        picture=(("pictured", "column", *IMAGE), np.concatenate([queries.pictures[:, None], near], axis=1)),
        baseline=("class_label", np.bincount(labels, minlength=source.k + 1)[1:] / len(labels)),
    )
    return _with_shares(data) if "pattern" in table else data


def _search(
    source: Features, queries: Queries, everyone: pd.DataFrame, count: int, apart: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All patches' labels, and each query's nearest patches with their distances. The store is read once."""
    wanted, device = queries.features.double(), source.device  # in float32, products would blur close neighbours
    itself, times = queries.table["patch"].to_numpy().copy(), everyone["time"].to_numpy()
    if (itself == NONE).all():
        same = [name for name in everyone if name not in ("lat", "lon")]  # which the store has rounded
        itself = queries.table.merge(everyone.drop_duplicates(same).reset_index(), "left", same)["index"]
        itself = itself.fillna(NONE).to_numpy()
    best = torch.full((len(wanted), count), torch.inf, dtype=torch.float64, device=device)
    places, labels = torch.zeros_like(best, dtype=torch.int64), np.empty(len(everyone), np.int64)
    for part, batch in source.batches(np.arange(len(everyone))):
        labels[part] = source.classify(batch)["label"]
        numbers, batch = np.arange(part.start, part.stop), batch.double()
        for start in range(0, len(wanted), step := max(1, ROWS_AT_A_TIME**2 // len(batch))):
            own = slice(start, start + step)
            barred = itself[own, None] == numbers
            if apart:
                barred |= abs(queries.table["time"].to_numpy()[own, None] - times[part]) < np.timedelta64(apart, "s")
            distances = torch.cdist(wanted[own], batch).masked_fill_(torch.from_numpy(barred).to(device), torch.inf)
            best[own], order = torch.cat([best[own], distances], dim=1).topk(count, largest=False)
            places[own] = torch.where(order < count, places[own].gather(1, order % count), order - count + part.start)
    return labels, places.cpu().numpy(), best.float().cpu().numpy()


def _with_shares(data: xr.Dataset) -> xr.Dataset:
    """The classes among each pattern's neighbours, each labelled patch counting by its agreement."""
    patterns, which = np.unique(data["query_pattern"].values, return_inverse=True)
    votes, labels = np.zeros((len(patterns), data.sizes["class_label"] + 1)), np.maximum(data["label"].values, 0)
    np.add.at(votes, (which[:, None], labels), data["query_agreement"].values[:, None])
    shares = votes[:, 1:] / np.maximum(votes[:, 1:].sum(axis=1, keepdims=True), 1e-300)
    data = data.assign(share=(("pattern", "class_label"), shares), scenes=("pattern", np.bincount(which)))
    return data.assign_coords(pattern=patterns)
