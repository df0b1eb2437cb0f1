"""Maps of how often classes occur, and of how that changes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from cloudhpc.figures import classes, maps
from cloudhpc.figures.style import class_colour, name_of, panels, shown, subtitle

PAGE = 11  # inches
MOST_DOTS = 90  # across a map; a finer grid is shaded instead
CHANGE_COLOURS = "RdBu"


def distribution(data: xr.Dataset, show: Sequence[int] = ()) -> Figure:
    labels, heights = shown(data["class_frequency"], show), classes.has_heights(data)
    columns, width, height = _layout(data, len(labels), PAGE - 1.5 * heights, narrow=heights)
    figure = Figure(figsize=(width + 4.2 * heights, max(height, 3.8 * heights)))
    part: Any = figure
    if heights:
        left, part = figure.subfigures(1, 2, width_ratios=[4.2, width], squeeze=False).flat
        classes.draw_isccp(left.subplots(subplot_kw={"box_aspect": 1}), data)
    axes = panels(part, len(labels), columns, sharex=True, sharey=True)
    top = _reach(data["mean_frequency"].sel(label=labels) * 100, 99.5)
    for own, label in zip(axes, labels, strict=True):
        mesh = draw_frequency(own, data, label, top)
        own.set_title(f"{name_of(data, label)} ({data['class_frequency'].sel(label=label):.1%})")
    _colour_bar(part, mesh, axes, f"% of {data.against}", "max")
    figure.suptitle(f"Where each class occurs. {subtitle(data)}")
    return figure


def draw_frequency(axes: Axes, data: xr.Dataset, label: int, top: float | None = None) -> ScalarMappable:
    values = data["mean_frequency"].sel(label=label) * 100
    return maps.draw_field(axes, data, values.values, cmap="viridis", vmin=0, vmax=top or _reach(values, 99.5))


def trends(data: xr.Dataset, show: Sequence[int] = ()) -> Figure:
    labels = shown(abs(data["region_trend"]) * data["region_frequency"], show)
    columns, width, height = _layout(data, len(labels), PAGE)
    figure = Figure(figsize=(width, height + 0.15 * math.ceil(len(labels) / columns) + 0.3))
    axes = panels(figure, len(labels), columns, sharex=True, sharey=True)
    chosen = data[["change", "frequency"]].sel(label=labels)
    limit, largest = _reach(chosen["change"], 99), _reach(chosen["frequency"], 99)
    for own, label in zip(axes, labels, strict=True):
        colours = draw_change(own, data, label, limit, largest)
        own.set_title(f"{name_of(data, label)}\n{regional_trend(data, label)}")
    _colour_bar(figure, colours, axes, f"Change over the record (% of the mean)\n{change_key(data)}", "both")
    figure.suptitle(f"Trends in the share of {data.against}\n{subtitle(data)}")
    return figure


def change_key(data: xr.Dataset) -> str:
    sizes = "Area shows the mean frequency. Ringed" if data.sizes["lon"] <= MOST_DOTS else "Stippled"
    return f"{sizes}: significant at a false-discovery rate of {data.fdr:.0%}"


def regional_trend(data: xr.Dataset, label: int) -> str:
    trend, low, high = (data[f"region_trend{end}"].sel(label=label).item() for end in ("", "_low", "_high"))
    return f"{trend:+.1f}% a decade ({low:+.1f} to {high:+.1f})" if np.isfinite(trend) else "too few patches"


def draw_change(
    axes: Axes, data: xr.Dataset, label: int, limit: float | None = None, largest: float | None = None
) -> ScalarMappable:
    own = data[["change", "frequency", "significant"]].sel(label=label)
    limit = limit or _reach(own["change"], 99)
    looks = {"cmap": CHANGE_COLOURS, "norm": Normalize(-limit, limit)}
    (lon, lat), found = np.meshgrid(data["lon"], data["lat"]), own["significant"].values == 1
    # In points. The layout isn't settled yet, so this is a little under a cell's final width.
    cell = axes.get_position().width * axes.figure.bbox.width * 72 / axes.figure.dpi / data.sizes["lon"]
    if data.sizes["lon"] > MOST_DOTS:
        axes.scatter(lon[found], lat[found], 0.3 * cell**2, "black", linewidths=0, zorder=2, rasterized=True)
        return maps.draw_field(axes, data, own["change"].values, **looks)
    known = own["change"].notnull().values
    areas = 1.4 * cell**2 * np.minimum(own["frequency"].values / (largest or _reach(own["frequency"], 99)), 1.2)
    rings = {"edgecolors": "black", "linewidths": np.where(found, 0.12 * min(cell, 5), 0)[known]}
    dots = axes.scatter(lon[known], lat[known], areas[known], own["change"].values[known], **rings, **looks)  # type: ignore[arg-type]
    maps.draw_map(axes, maps.extent_of(data))
    return dots


def draw_series(axes: Axes, data: xr.Dataset, label: int) -> None:
    own, time = data.sel(label=label), data["time"].values
    ends = own["region_frequency"].item() * (100 + own["region_change"].item() * np.array([-0.5, 0.5]))
    axes.plot(time, 100 * own["region_series"], color=class_colour(label), linewidth=0.9)
    axes.plot(time[[0, -1]], ends, color="black", linewidth=1.2)
    axes.set(ylabel="%, without the seasons", title=regional_trend(data, label))


def _layout(data: xr.Dataset, count: int, page: float, narrow: bool = False) -> tuple[int, float, float]:
    """Columns, and the width and height in inches."""
    shape = maps.proportion(maps.extent_of(data))
    rows = math.ceil(count / (2 if shape < 0.5 else 3 if narrow else 4))
    columns = math.ceil(count / rows)
    side = min(page / columns, 4.5 / max(shape, 0.7))
    return columns, max(6.0, side * columns), rows * ((side - 0.3) * shape + 0.4) + 1.2


def _reach(values: xr.DataArray, percentile: float) -> float:
    sizes = np.abs(values.values[np.isfinite(values.values)])
    return float(np.percentile(sizes, percentile) or sizes.max() or 1) if len(sizes) else 1.0


def _colour_bar(figure: Any, colours: ScalarMappable, axes: list[Axes], label: str, extend: str) -> None:
    figure.colorbar(colours, ax=axes, label=label, location="bottom", shrink=0.5, aspect=35, pad=0.02, extend=extend)
