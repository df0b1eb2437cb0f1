"""ERA5's profiles and surface fields, for classes or for human labels."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cloudhpc.figures import maps
from cloudhpc.figures.style import class_colour, name_of, panels, shown

USUAL = ("clwc", "cc", "r")  # the paper's, which come first
MOST_FIELDS, MOST_PATTERNS = 4, 8
TOP = 100  # hPa
Group = tuple[str, str, xr.Dataset]  # a name, a colour and its part of the data


def profiles(data: xr.Dataset, show: Sequence[int] = ()) -> Figure:
    fields = sorted(data.fields.split(), key=lambda name: (*USUAL, name).index(name))
    layered, flat = (
        [one for one in fields if ("level" in data[one].dims) == has][:MOST_FIELDS] for has in (True, False)
    )
    columns = list(_columns(data, show))
    heights = [3.0 * len(layered) if "pattern" in data.dims else 4.2] * bool(layered) + [3.0] * len(flat)
    figure = Figure(figsize=(max(10, 2.6 * len(columns)), sum(heights) + 0.5))
    parts = list(figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).ravel())
    if layered:
        _draw_profiles(parts.pop(0), layered, columns)
    for part, name in zip(parts, flat, strict=True):
        _draw_surface(part, data, name, columns)
    weighted = ", weighted by agreement" * ("pattern" in data.dims)
    figure.suptitle(f"ERA5 at the patches{weighted}: means, with one deviation (for cloud cover, the quartiles)")
    return figure


def _columns(data: xr.Dataset, show: Sequence[int]) -> Iterator[tuple[str, list[Group]]]:
    """Groups that are drawn together."""
    if "pattern" not in data.dims:
        labels = shown(data["patches"], show)
        yield "", [(name_of(data, label), class_colour(label), data.sel(label=label)) for label in labels]
        return
    for pattern in data["pattern"].values[:MOST_PATTERNS]:
        subsets = enumerate(data["subset"].values, start=1)
        yield (
            pattern[:20],
            [(one.capitalize(), class_colour(i), data.sel(pattern=pattern, subset=one)) for i, one in subsets],
        )


def _draw_profiles(part: Any, names: list[str], columns: list[tuple[str, list[Group]]]) -> None:
    if len(columns) == 1:
        grid = part.subplots(1, len(names), sharey=True, squeeze=False).T
    else:
        grid = part.subplots(len(names), len(columns), sharex="row", sharey=True, squeeze=False)
    for row, name in zip(grid, names, strict=True):
        for axes, (title, groups) in zip(row, columns, strict=True):
            for _, colour, own in groups:
                _draw_profile(axes, own, name, colour)
            if groups[0][2][name].attrs["units"] == "kg kg**-1":
                axes.xaxis.set_major_formatter(lambda value, _: f"{1000 * value:.3g}")
            axes.set(title=title, xlabel=_caption(groups[0][2][name]).replace("kg kg-1", "g kg-1"))
            if axes.get_subplotspec().is_first_col():
                axes.set_ylabel("Pressure (hPa)")
    levels = columns[0][1][0][2]["level"].values
    grid[0, 0].set_ylim(levels[-1] + 5, (max(levels[0], TOP) if levels[-1] > TOP else levels[0]) - 5)
    lines = [Line2D([], [], color=colour, label=name) for name, colour, _ in columns[0][1]]
    part.legend(handles=lines, loc="outside right center")


def _draw_profile(axes: Axes, data: xr.Dataset, name: str, colour: str) -> None:
    data = data.isel(level=data[name].notnull().values)
    low, high = data[name] - data[f"{name}_std"], data[name] + data[f"{name}_std"]
    if f"{name}_q1" in data:
        low, high = data[f"{name}_q1"], data[f"{name}_q3"]
    elif (data[name] >= 0).all():
        low = low.clip(0)
    axes.fill_betweenx(data["level"], low, high, color=colour, alpha=0.15, linewidth=0)
    axes.plot(data[name], data["level"], color=colour, marker=".", markersize=3)


def _draw_surface(part: Any, data: xr.Dataset, name: str, columns: list[tuple[str, list[Group]]]) -> None:
    axes = panels(part, 1 + (f"{name}_trend" in data), 2 if f"{name}_trend" in data else 1)
    groups = [
        (f"{title}\n{label.lower()}" if title else label, colour, own)
        for title, some in columns
        for label, colour, own in some
    ]
    for place, (_, colour, own) in enumerate(groups):
        axes[0].errorbar(place, own[name], own[f"{name}_std"], fmt="o", color=colour, capsize=3)
    axes[0].set_xticks(range(len(groups)), [group[0] for group in groups], fontsize=6.5)
    axes[0].set(ylabel=_caption(data[name]), xlim=(-0.5, len(groups) - 0.5))
    if len(axes) > 1:
        trend = data[f"{name}_trend"]
        limit = np.nan_to_num(np.abs(trend.values)).max() or 1
        mesh = maps.draw_field(axes[1], data, trend.values, cmap="RdBu_r", vmin=-limit, vmax=limit)
        part.colorbar(mesh, label=trend.units.replace("/(10 year)", " a decade"))
        middle, low, high = (data[f"{name}_region_trend{end}"].item() for end in ("", "_low", "_high"))
        axes[1].set_title(f"Trend of {name}: {middle:+#.3g} a decade ({low:+#.3g} to {high:+#.3g})")


def _caption(values: xr.DataArray) -> str:
    units = values.attrs["units"].replace("**", "").strip("()")
    return textwrap.fill(values.attrs["long_name"], 32) + f" ({units})" * bool(units)
