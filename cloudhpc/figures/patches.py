"""Figures made of patches' own pictures."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from cloudhpc.analysis.cells import Cells
from cloudhpc.figures import maps
from cloudhpc.figures.style import class_colour, colours_of, panels

CLASSES_IN_A_COLUMN = 14
INCHES = 0.72  # for a picture in a row of them


def labelled_granule(image: np.ndarray, rows: pd.DataFrame, size: int, title: str) -> Figure:
    """`image` is (y, x) in the granule's own pixels, and `rows` are its rows of an atlas."""
    (top, bottom), (left, right) = (np.flatnonzero(np.isfinite(image).any(axis))[[0, -1]] for axis in (1, 0))
    figure = Figure(figsize=(7, 7 * (bottom - top) / (right - left) + 0.3), layout="constrained")
    axes = figure.subplots()
    axes.imshow(image, cmap="gray", vmin=np.nanmin(image), vmax=np.nanpercentile(image, 99.5))
    for patch in rows.itertuples():
        colour = class_colour(patch.label)
        axes.add_patch(Rectangle((patch.col + 2, patch.row + 2), size - 5, size - 5, fill=False, color=colour, lw=1.5))
        tag = {"facecolor": colour, "edgecolor": "none", "pad": 1.5}
        axes.text(patch.col + 9, patch.row + 9, str(patch.label), color="white", va="top", weight="bold", bbox=tag)
    axes.set(xlabel="column", ylabel="row", xlim=(left, right), ylim=(bottom, top))
    axes.set_title(title, fontsize=10, parse_math=False)
    return figure


def draw_picture(axes: Axes, picture: np.ndarray, **options: Any) -> None:
    axes.imshow(np.broadcast_to(picture, (*picture.shape[:2], 3)), **options)


def draw_strip(axes: Axes, pictures: np.ndarray, present: np.ndarray, split: int) -> np.ndarray:
    """Pictures in a row, with a space before number `split`. Returns their middles."""
    lefts = 1.04 * np.arange(len(pictures)) + 0.25 * (np.arange(len(pictures)) >= split)
    for picture, left in zip(pictures[present], lefts[present], strict=True):
        draw_picture(axes, picture, extent=(left, left + 1, 0, 1))
    axes.set(xlim=(0, lefts[-1] + 1), ylim=(0, 1), xticks=[], yticks=[], frame_on=False, aspect=1)
    return lefts + 0.5


def gallery(data: xr.Dataset) -> Figure:
    labels, typical = data["label"].values, int((data["kind"] == "typical").sum())
    columns = min(3, math.ceil(len(labels) / CLASSES_IN_A_COLUMN))
    rows, width = math.ceil(len(labels) / columns), INCHES * data.sizes["example"] * 1.06 + 1.1
    figure = Figure(figsize=(columns * width, rows * (INCHES + 0.09) + 0.6))
    for place, (axes, label) in enumerate(zip(panels(figure, len(labels), columns), labels, strict=True)):
        own = data.sel(label=label)
        middles = draw_strip(axes, own["picture"].values, own["patch"].values >= 0, typical)
        axes.set_ylabel(f"Class {label}\n{own['patches'].item():,} patches", rotation=0, ha="right", va="center")
        if place < columns:
            for words, some in (("Most typical", middles[:typical]), ("Borderline", middles[typical:])):
                axes.text(some.mean(), 1.06, words, ha="center", va="bottom")
    figure.suptitle(f"Patches of each class, in {data.shown}")
    return figure


def attention(data: xr.Dataset) -> Figure:
    patches, heads = data.sizes["patch"], data.sizes["head"]
    figure = Figure(figsize=(max(5, 1.45 * (heads + 1) + 1.2), 1.45 * patches + 0.7))
    grid = figure.subplots(patches, heads + 1, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    weights = data["attention"] - data["attention"].min(("row", "col"))
    weights /= weights.max(("row", "col"))
    for row, picture, own, label in zip(grid, data["picture"].values, weights, data["label"].values, strict=True):
        draw_picture(row[0], picture)
        row[0].set_ylabel(f"Class {label}")
        images = [axes.imshow(head, cmap="magma", vmin=0, vmax=1) for axes, head in zip(row[1:], own, strict=True)]
    for head, axes in enumerate(grid[0]):
        axes.set_title(f"Head {head}" if head else "Patch")
    figure.colorbar(images[0], ax=grid, label="From each map's least weight to its most", shrink=0.8)
    figure.suptitle("The class token's attention, in the last block")
    return figure


def domain(data: xr.Dataset) -> Figure:
    placed, crops = data.isel(patch=np.isfinite(data["lat"].values + data["lon"].values)), data.sizes["crop"]
    extent = Cells.holding(placed["lat"].values, placed["lon"].values, 1).extent(margin=4)
    figure = Figure(figsize=(10, max(3.0 * crops, 6.3 * min(1, maps.proportion(extent)) + 0.7)))
    left, right = figure.subfigures(1, 2, width_ratios=[2.4, 1], squeeze=False).flat
    axes = left.subplots()

    def east(lon: xr.DataArray) -> xr.DataArray:
        return extent[2] + (lon - extent[2]) % 360

    axes.scatter(east(placed["lon"]), placed["lat"], 7, colours_of(placed["label"]), linewidths=0, rasterized=True)
    maps.draw_map(axes, extent)
    axes.set_title("Patch centres, coloured by class")
    views = np.random.default_rng(0).random((crops, 2, 2)) * (1 - data.view_fraction)
    for own, name, corners, marker in zip(panels(right, crops, 1), data["crop"].values, views, "so", strict=False):
        crop = data.sel(crop=name)
        axes.scatter(east(crop["crop_lon"]), crop["crop_lat"], 60, "red", marker=marker, ec="k", label=name, zorder=4)
        draw_picture(own, crop["picture"].values, extent=(0, 1, 0, 1))
        own.set(xticks=[], yticks=[], title=name + ", with two views" * int(data.view_fraction < 1))
        for corner, colour in zip(corners if data.view_fraction < 1 else (), ("hotpink", "limegreen"), strict=False):
            own.add_patch(Rectangle(corner, *[data.view_fraction] * 2, fill=False, color=colour, linestyle="--"))
    axes.legend(frameon=True)
    return figure
