"""Axes of longitude and latitude, with land."""

import math
from functools import partial

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from cloudhpc.sensors import land

Extent = tuple[float, float, float, float]  # south, north, west, east. The east may pass 180
WIDEST_FINE = 150  # degrees


def extent_of(data: xr.Dataset) -> Extent:
    lat, lon = data["lat_bounds"].values, data["lon_bounds"].values
    return lat[0, 0], lat[-1, 1], lon[0, 0], lon[-1, 1]


def proportion(extent: Extent) -> float:
    """Height over width, as drawn, within what a page can take."""
    south, north, west, east = extent
    return float(np.clip((north - south) / (east - west) * _stretch(extent), 0.25, 1.6))


def draw_map(axes: Axes, extent: Extent) -> None:
    """Land lies under the data and its coast over them, so that neither hides the other."""
    south, north, west, east = extent
    rings = [
        Path(ring + np.array([turn, 0]), closed=True)
        for ring in land.rings("fine" if east - west <= WIDEST_FINE else "coarse")
        for (left, bottom), (right, top) in [(ring.min(axis=0), ring.max(axis=0))]
        for turn in (-360, 0, 360)
        if left + turn <= east and right + turn >= west and bottom <= north and top >= south
    ]
    if rings:
        shape = Path.make_compound_path(*rings)
        coast = _coast(np.asarray(shape.vertices), np.asarray(shape.codes))
        axes.add_artist(PathPatch(shape, facecolor="#e4e0d6", edgecolor="none", zorder=0))
        axes.add_artist(PathPatch(coast, fill=False, edgecolor="#444", linewidth=0.45, zorder=3))
    axes.set(xlim=(west, east), ylim=(south, north), aspect=_stretch(extent))
    axes.spines[:].set_visible(True)
    for axis, sides in ((axes.xaxis, "WE"), (axes.yaxis, "SN")):
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 3, 5, 6, 10]))
        axis.set_major_formatter(partial(_degrees, sides))
    axes.tick_params(labelsize=7.5, length=2)


def draw_field(axes: Axes, data: xr.Dataset, values: np.ndarray, **looks: object) -> QuadMesh:
    lon, lat = (np.append(data[name][:, 0], data[name][-1, 1]) for name in ("lon_bounds", "lat_bounds"))
    mesh = axes.pcolormesh(lon, lat, values, rasterized=True, **looks)  # type: ignore[arg-type]
    draw_map(axes, extent_of(data))
    return mesh


def _stretch(extent: Extent) -> float:
    return 1 / max(0.3, math.cos(math.radians((extent[0] + extent[1]) / 2)))


def _degrees(sides: str, value: float, _: int) -> str:
    value = round((value + 180) % 360 - 180, 6)
    return f"{abs(value):g}°{sides[int(value > 0)] if value % 180 else ''}"


def _coast(corners: np.ndarray, codes: np.ndarray) -> Path:
    """Without the edges along the date line, where land is only cut."""
    seam = np.abs(corners[:, 0]) % 360 == 180
    return Path(corners, np.where(seam & np.roll(seam, 1), Path.MOVETO, np.minimum(codes, Path.LINETO)))
