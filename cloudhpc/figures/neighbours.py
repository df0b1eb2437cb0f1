"""Patches beside their neighbours, and the classes that human labels lead to."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cloudhpc.figures.patches import INCHES, draw_strip
from cloudhpc.figures.style import class_colour, panels

MOST_PATTERNS = 12


def neighbours(data: xr.Dataset) -> Figure:
    rows, columns = data.sizes["pictured"], data.sizes["column"]
    patterns = min(data.sizes.get("pattern", 0), MOST_PATTERNS)
    heights = [rows * (INCHES + 0.3) + 0.3, 2.3 * -(-patterns // 4)][: 1 + bool(patterns)]
    figure = Figure(figsize=(max(6, 1.06 * INCHES * columns + 1.4), sum(heights) + 0.2))
    parts = figure.subfigures(len(heights), 1, height_ratios=heights, squeeze=False).ravel()
    for axes, query, pictures in zip(panels(parts[0], rows, 1), data["pictured_query"], data["picture"], strict=True):
        own = data.isel(query=query.item())
        labels = np.r_[own["query_label"], own["label"][: columns - 1]]
        middles = draw_strip(axes, pictures.values, labels > 0, split=1)
        axes.set_xticks(middles, [f"class {label}" * int(label > 0) for label in labels], fontsize=7.5)
        axes.tick_params(length=0, pad=2)
        axes.set_ylabel(_caption(own), rotation=0, ha="right", va="center")
    parts[0].suptitle("Each patch, then its nearest neighbours")
    if patterns:
        for place, axes in enumerate(panels(parts[1], patterns, min(patterns, 4), sharey=True)):
            _draw_shares(axes, data.isel(pattern=place))
            axes.set_ylabel("" if place % 4 else "% of neighbours")
        parts[1].suptitle(f"Classes among the {data.sizes['rank']} nearest, weighted by agreement. Dashes: all patches")
    return figure


def _caption(query: xr.Dataset) -> str:
    if "query_pattern" in query:
        return f"{query['query_pattern'].item()[:20]}\n{query['query_agreement']:.0%} agreed"
    if query["query_patch"] >= 0:
        return f"Patch {query['query_patch'].item()}"
    return f"Row {query['query_row'].item()}\ncolumn {query['query_col'].item()}"


def _draw_shares(axes: Axes, data: xr.Dataset) -> None:
    labels = data["class_label"].values
    axes.bar(labels, 100 * data["share"], color=[class_colour(label) for label in labels])
    axes.hlines(100 * data["baseline"], labels - 0.4, labels + 0.4, "black", linewidth=1)
    title = f"{data['pattern'].item()[:20]} ({data['scenes'].item():,} patches)"
    axes.set(title=title, xlabel="Class", xticks=labels[:: -(-len(labels) // 10)])
