"""The sweep over k, and the five criteria."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cloudhpc.figures.style import class_colour

SCORES = {
    "distortion": "Distortion (the elbow is best)",
    "silhouette": "Silhouette (higher is better)",
    "calinski_harabasz": "Calinski-Harabasz (higher is better)",
}


def sweep(data: xr.Dataset) -> Figure:
    figure = Figure(figsize=(11, 3.4))
    for colour, (axes, (name, title)) in enumerate(zip(figure.subplots(1, 3), SCORES.items(), strict=True), start=1):
        best = data[name].attrs["best_k"]
        axes.plot(data["k"], data[name], "o-", markersize=3.5, color=class_colour(colour))
        axes.plot(best, data[name].sel(k=best), "o", markersize=10, fillstyle="none", color="black")
        axes.axvline(data.recommended_k, color="#555", linestyle="--", linewidth=0.9)
        axes.set(title=title, xlabel="Number of classes, k")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.suptitle(
        f"On the {data.space} of {data.attrs['patches']:,} patches, the recommended k is {data.recommended_k}"
    )
    return figure


def criteria(data: xr.Dataset) -> Figure:
    rows, names = np.arange(data.sizes["test"]), list(dict.fromkeys(data["criterion"].values))
    figure = Figure(figsize=(9.5, 0.42 * len(rows) + 1.3))
    axes = figure.subplots()
    colours = [class_colour(1 + names.index(name)) for name in data["criterion"].values]
    axes.bar_label(axes.barh(rows, data["value"], 0.62, color=colours), fmt="%.2f", padding=6)
    axes.scatter(data["chance"], rows, 260, "black", marker="|", label="Chance, with shuffled labels", zorder=3)
    captions = [
        f"{row.criterion.capitalize()}{' (lower is better)' * (row.better == 'lower')}\n{row.measure}"
        for row in data.to_dataframe().itertuples()
    ]
    axes.set_yticks(rows, captions, fontsize=8)
    axes.set(xlim=(np.r_[0, data["chance"], data["value"]].min() - 0.04, 1.08), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside lower right")
    figure.suptitle(f"The five criteria, for {data.classes} classes on {data.patches:,} patches")
    return figure
