"""Figures on the t-SNE map of the features."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cloudhpc.figures.flows import draw_matrix
from cloudhpc.figures.patches import draw_picture
from cloudhpc.figures.style import badge, class_colour, colours_of, panels

MOST_VISITS_PICTURED = 10


def draw_points(axes: Axes, data: xr.Dataset, labels: xr.DataArray, alpha: float = 0.8) -> None:
    x, y = data["map_x"].values, data["map_y"].values
    size = np.clip(20_000 / len(x), 1, 22)
    axes.scatter(x, y, size, colours_of(labels), alpha=alpha, linewidths=0, rasterized=True)
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        middle = own[np.hypot(x[own] - np.median(x[own]), y[own] - np.median(y[own])).argmin()]
        badge(axes, x[middle], y[middle], label)
    _frame(axes)


def _frame(axes: Axes) -> None:
    axes.set(xticks=[], yticks=[], aspect=1)
    axes.spines[:].set(visible=True, color="#ccc")


def feature_map(data: xr.Dataset) -> Figure:
    figure = Figure(
        figsize=(12, float(np.clip(6 * np.ptp(data["map_y"].values) / np.ptp(data["map_x"].values), 3, 7.5)) + 0.6)
    )
    points, tiles = figure.subplots(1, 2, sharex=True, sharey=True)
    half, labels = 0.47 * data["tile_x"].attrs["size"], data["label"].sel(patch=data["tile_patch"]).values
    for x, y, picture, label in zip(
        *(data[name].values for name in ("tile_x", "tile_y", "picture")), labels, strict=True
    ):
        draw_picture(tiles, picture, extent=(x - half, x + half, y - half, y + half))
        corners = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) * half + [[x], [y]]
        tiles.plot(*corners, color=class_colour(label), linewidth=0.9)
    draw_points(points, data, data["label"])
    (left, right), (bottom, top) = (
        np.sort(data[name])[[0, -1]] + [-2 * half, 2 * half] for name in ("tile_x", "tile_y")
    )
    tiles.set(xlim=(left, right), ylim=(bottom, top))
    _frame(tiles)
    figure.suptitle(f"t-SNE map of {data.sizes['patch']:,} patches, by class and as pictures")
    return figure


def comparison(data: xr.Dataset) -> Figure:
    figure = Figure(figsize=(13, 4.8))
    own, other, table = figure.subplots(1, 3, width_ratios=[1, 1, 0.85])
    for axes, labels, name in ((own, "label", data.model), (other, "other_label", data.other_model)):
        draw_points(axes, data, data[labels])
        axes.set_title(f"Classes of {name}")
    draw_matrix(table, data["shared"], "{:,}", cmap="Blues", vmin=0, aspect="auto")
    table.set(
        xlabel=data.other_model, ylabel=data.model, title=f"Patches in both. ARI {data.ari:.2f}, AMI {data.ami:.2f}"
    )
    figure.suptitle(f"Two models on the t-SNE map of {data.model}")
    return figure


def site_path(data: xr.Dataset) -> Figure:
    path = data.sel(patch=data["visit_patch"].values)
    pictured = np.unique(np.linspace(0, path.sizes["patch"] - 1, MOST_VISITS_PICTURED).round().astype(int))
    figure = Figure(figsize=(9.5, 8))
    top, bottom = figure.subfigures(2, 1, height_ratios=[5, 1], squeeze=False).flat
    axes, x, y = top.subplots(), path["map_x"].values, path["map_y"].values
    draw_points(axes, data, data["label"], alpha=0.25)
    axes.set_adjustable("datalim")
    for start, end in zip(zip(x, y, strict=True), zip(x[1:], y[1:], strict=True), strict=False):
        axes.annotate("", end, start, arrowprops={"arrowstyle": "->", "color": "#333", "linewidth": 0.8})
    hours = (path["time"] - path["time"][0].values.astype("datetime64[D]")) / np.timedelta64(1, "h")
    dots = axes.scatter(x, y, 36, hours, cmap="plasma", edgecolors="black", linewidths=0.5, zorder=5)
    top.colorbar(dots, label="Hour (UTC)", shrink=0.7, format=lambda hour, _: f"{hour % 24:g}")
    for own, place in zip(panels(bottom, len(pictured), max(6, len(pictured))), pictured, strict=True):
        visit = path.isel(patch=place)
        draw_picture(own, data["picture"].values[place])
        own.set(
            xticks=[],
            yticks=[],
            title=visit["time"].dt.strftime("%H:%M").item(),
            xlabel=f"Class {visit['label'].item()}",
        )
    first = path.isel(patch=0)
    day = first["time"].dt.strftime("%Y-%m-%d").item()
    figure.suptitle(f"The path of {first['lat']:.2f}°, {first['lon']:.2f}° through the t-SNE map, from {day}")
    return figure
