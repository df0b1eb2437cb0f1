"""The classes in optical thickness against top pressure, and as a tree."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from cloudhpc.analysis.isccp import ISCCP_PRESSURE, ISCCP_THICKNESS
from cloudhpc.figures.style import badge, class_colour

BOXES = [["Ci", "Cs", "Cb"], ["Ac", "As", "Ns"], ["Cu", "Sc", "St"]]
THICKNESS, PRESSURE = (0.3, 150), (50, 1050)


def has_heights(data: xr.Dataset) -> bool:
    return all(name in data and data[name].notnull().any() for name in ("class_cot", "class_ctp"))


def isccp(data: xr.Dataset) -> Figure:
    figure = Figure(figsize=(5.6, 5))
    draw_isccp(figure.subplots(), data)
    figure.suptitle("Each class's mean and deviation, over the ISCCP boxes")
    return figure


def draw_isccp(axes: Axes, data: xr.Dataset) -> None:
    for thickness, pressure in zip(ISCCP_THICKNESS, ISCCP_PRESSURE, strict=True):
        axes.axvline(thickness, color="#777", linestyle="--", linewidth=0.7)
        axes.axhline(pressure, color="#777", linestyle="--", linewidth=0.7)
    for top, names in zip((PRESSURE[0], *ISCCP_PRESSURE), BOXES, strict=True):
        for left, name in zip((THICKNESS[0], *ISCCP_THICKNESS), names, strict=True):
            axes.text(left * 1.08, top + 12, name, va="top", color="#666", style="italic")
    for label in data["label"].values:
        x, y, dx, dy = (data[f"class_{name}"].sel(label=label).item() for name in ("cot", "ctp", "cot_std", "ctp_std"))
        if np.isfinite(x + y):
            x, colour = np.clip(x, *THICKNESS), class_colour(label)
            axes.errorbar(x, y, dy, dx, color=colour, linewidth=0.8, alpha=0.7)
            badge(axes, x, y, label)
    ticks = [1, *ISCCP_THICKNESS, 100]
    axes.set(xscale="log", xlim=THICKNESS, ylim=PRESSURE[::-1], yticks=[200, *ISCCP_PRESSURE, 1000])
    axes.set(xlabel="Optical thickness", ylabel="Top pressure (hPa)")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.xaxis.set_minor_locator(NullLocator())


def dendrogram(data: xr.Dataset) -> Figure:
    from scipy.cluster import hierarchy

    labels, sizes = data["label"].values, data["class_size"].values
    linkage = np.column_stack([data[name] for name in ("left", "right", "height", "classes")]).astype(float)
    figure = Figure(figsize=(min(40, max(5.5, 1.2 + 0.22 * len(labels))), 4))
    axes = figure.subplots()
    leaves = hierarchy.dendrogram(linkage, ax=axes, link_color_func=lambda _: "#444")["leaves"]
    places = 5 + 10 * np.arange(len(labels))
    areas = 15 + 110 * sizes[leaves] / sizes.max()
    axes.scatter(places, 0 * places, areas, [class_colour(one) for one in labels[leaves]], zorder=3, clip_on=False)
    axes.set_xticks(places, labels[leaves], rotation=0, fontsize=8)
    axes.tick_params(axis="x", pad=8)
    axes.set(xlabel="Class (the dot's area shows its size)", ylabel="Ward distance", title="How the classes merge")
    return figure
