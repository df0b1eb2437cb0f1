"""A granule with its labels, and a gallery of the classes."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

EXAMPLES = 8  # of each class


def class_colour(label: int) -> tuple[float, ...]:
    return colormaps["tab10"]((label - 1) % 10)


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


def gallery(images: np.ndarray, rows: pd.DataFrame, title: str) -> Figure:
    """The patches nearest each class's centroid. images(patch, y, x) follow the order of `rows`."""
    classes = rows.reset_index(drop=True).groupby("label")
    figure = Figure(figsize=(1.1 * EXAMPLES + 1.4, 1.1 * len(classes) + 0.4), layout="constrained")
    grid = figure.subplots(len(classes), EXAMPLES, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    low, high = np.percentile(images, [0, 99.5])
    for line, (label, members) in zip(grid, classes, strict=True):
        for axes, place in zip(line, members.nsmallest(EXAMPLES, "distance").index, strict=False):
            axes.imshow(images[place], cmap="gray", vmin=low, vmax=high)
        caption = f"Class {label}\n{len(members):,} patches\n{members['cloud_fraction'].mean():.0%} cloudy"
        line[0].set_ylabel(caption, rotation=0, ha="right", va="center", color=class_colour(label))
    figure.suptitle(title, parse_math=False)
    return figure
