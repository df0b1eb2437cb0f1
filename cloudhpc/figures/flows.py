"""Transitions, as a Sankey diagram and as matrices."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, NullLocator

from cloudhpc.figures.style import GREY, class_colour, name_of, shown, subtitle

MOST_NUMBERED = 10  # classes in a matrix whose values are written out
GAPS = 0.18  # of the diagram's height
NODE = 0.035  # of its width
RATIOS = [0.25, 0.5, 1, 2, 4]


def transitions(data: xr.Dataset, show: Sequence[int] = ()) -> Figure:
    figure = Figure(figsize=(11, 7.6))
    axes = figure.subplot_mosaic([["sankey", "chance"], ["sankey", "ratio"]], width_ratios=[1.35, 1])
    _sankey(axes["sankey"], data, shown(data["count"].sum("next"), show))
    image = draw_matrix(axes["chance"], 100 * data["probability"], "{:.0f}", cmap="Blues", vmin=0)
    figure.colorbar(image, label="Chance of the next class (%)")
    ratios = data["ratio"].clip(1e-9)
    image = draw_matrix(axes["ratio"], ratios, "{:.1f}", cmap="PuOr_r", norm=LogNorm(RATIOS[0], RATIOS[-1]))
    bar = figure.colorbar(image, label="Over what independence within\na cell and season would give", extend="both")
    bar.set_ticks(RATIOS, labels=[f"{one:g}" for one in RATIOS])
    bar.ax.yaxis.set_minor_locator(NullLocator())
    for name in ("chance", "ratio"):
        axes[name].set(xlabel="Next class", ylabel="Class")
    figure.suptitle(f"{data['count'].sum().item():,} transitions within cells: {data.lag}\n{subtitle(data)}")
    return figure


def draw_matrix(axes: Axes, values: xr.DataArray, form: str, **looks: object) -> AxesImage:
    """Both its axes are consecutive class numbers."""
    down, across = (values[axis].values for axis in values.dims)
    extent = (across[0] - 0.5, across[-1] + 0.5, down[-1] + 0.5, down[0] - 0.5)
    image = axes.imshow(values, extent=extent, interpolation="nearest", **looks)  # type: ignore[arg-type]
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
    if max(values.shape) <= MOST_NUMBERED:
        for (row, col), value in np.ndenumerate(values.values):
            if np.isfinite(value):
                ink = "white" if np.dot(image.to_rgba(value)[:3], [0.3, 0.6, 0.1]) < 0.5 else "black"
                axes.text(across[col], down[row], form.format(value), ha="center", va="center", color=ink, size=7.5)
    return image


def _sankey(axes: Axes, data: xr.Dataset, labels: list[int]) -> None:
    """Classes that aren't shown are pooled, and what passes among them is left out."""
    member = data["label"].values == np.array(labels)[:, None]
    names, colours = [name_of(data, label) for label in labels], [class_colour(label) for label in labels]
    if not member.any(axis=0).all():
        member, names, colours = np.vstack([member, ~member.any(axis=0)]), [*names, "Others"], [*colours, GREY]
    flow = member @ data["count"].values.astype(float) @ member.T
    flow[len(labels) :, len(labels) :] = 0
    flow *= (1 - GAPS) / max(flow.sum(), 1)
    gap = GAPS / max(1, len(names) - 1) * np.arange(len(names))
    # The top of each ribbon, where it leaves and where it arrives.
    leaves = (flow.cumsum() - flow.ravel()).reshape(flow.shape) + gap[:, None]
    arrives = ((flow.T.cumsum() - flow.T.ravel()).reshape(flow.shape) + gap[:, None]).T
    x = np.linspace(0, 1, 60)
    for (i, j), size in np.ndenumerate(flow):
        top = leaves[i, j] + (arrives[i, j] - leaves[i, j]) * x**2 * (3 - 2 * x)
        axes.fill_between(x, top, top + size, color=colours[i], alpha=0.7 if i == j else 0.33, linewidth=0)
    for tops, sizes, edge, side in ((leaves[:, 0], flow.sum(axis=1), 0, -1), (arrives[0], flow.sum(axis=0), 1, 1)):
        axes.bar(edge + side * NODE / 2, sizes, NODE, tops, color=colours)
        for name, middle in zip(names, tops + sizes / 2, strict=True):
            axes.text(edge + side * 1.4 * NODE, middle, name, va="center", ha="left" if edge else "right")
    axes.set(xlim=(-0.1, 1.1), ylim=(1.01, -0.01))
    axes.set_title("From each class (left) to the next (right). Darker ribbons keep their class")
    axes.set_axis_off()
