"""The look that all figures share."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cloudhpc.errors import require

FORMATS = (".png", ".pdf", ".svg")
DPI = 200
MOST_SHOWN = 8  # classes, unless others are asked for
GREY = "#9a9a9a"
STYLE = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "figure.titlesize": 11,
    "figure.constrained_layout.use": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "text.parse_math": False,  # names come from users
    "pdf.fonttype": 42,  # journals refuse Type 3
    "svg.fonttype": "none",
}


def styled() -> AbstractContextManager[None]:
    return matplotlib.rc_context(STYLE)  # type: ignore[arg-type]


def save_figure(figure: Figure, target: Path | IO[bytes], suffix: str, dpi: int | None = None, **options: Any) -> None:
    with styled():
        figure.savefig(target, format=suffix[1:], dpi=dpi or DPI, **options)


def class_colour(label: int) -> str:
    """The same in every figure. Clear sky is grey."""
    tables = [np.array(matplotlib.colormaps[name].colors) for name in ("tab20", "tab20b", "tab20c")]  # type: ignore[attr-defined]
    colours = np.concatenate(
        [np.delete(tables[0][::2], 7, 0), np.delete(tables[0][1::2], 7, 0), tables[1], tables[2][:16]]
    )
    return matplotlib.colors.to_hex(colours[(label - 1) % len(colours)]) if label else GREY


def badge(axes: Axes, x: float, y: float, label: int) -> None:
    ring = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": class_colour(label), "linewidth": 1.3}
    axes.text(x, y, str(label), ha="center", va="center", fontsize=7, bbox=ring)


def colours_of(labels: Any) -> np.ndarray:
    distinct, which = np.unique(np.asarray(labels), return_inverse=True)
    return np.array([class_colour(label) for label in distinct])[which]


def shown(weights: xr.DataArray, show: Sequence[int]) -> list[int]:
    """The classes asked for, or else those with the largest `weights`."""
    labels = weights["label"].values
    for label in show:
        require(label in labels, f"there is no class {label} to show; the classes are {labels[0]} to {labels[-1]}")
    largest = labels[
        np.argsort(-np.nan_to_num(weights.values), kind="stable")[: MOST_SHOWN + (len(labels) == MOST_SHOWN + 1)]
    ]
    return list(dict.fromkeys(show)) or sorted(largest.tolist())


def name_of(data: xr.Dataset, label: int) -> str:
    return str(data["label_name"].sel(label=label).item()).capitalize()


def subtitle(data: xr.Dataset) -> str:
    about = data.attrs
    simulated = "Simulated data. " * (about.get("data") == "simulated")
    return f"{simulated}{about['platform']}, {about['time_coverage_start']} to {about['time_coverage_end']}"


def panels(figure: Any, count: int, columns: int, **options: Any) -> list[Axes]:
    axes = figure.subplots(math.ceil(count / columns), columns, squeeze=False, **options).ravel()
    for spare in axes[count:]:
        spare.remove()
    return list(axes[:count])
