"""The cloud product: its mask, and each patch's cloud properties."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cloudhpc.sensors.sensor import Columns
from cloudhpc.sensors.squares import Squares

if TYPE_CHECKING:
    from cloudhpc.sensors.modis.hdf4 import Dataset, File

# The mask's first byte. Fill is 0, which would read as cloudy water but for the first bit.
DETERMINED, CLOUDINESS, DAY, SURFACE = 0b1, 0b110, 0b1000, 0b1100_0000

RETRIEVALS = {
    "cot": "Cloud_Optical_Thickness",
    "ctp": "cloud_top_pressure_1km",
    "cer": "Cloud_Effective_Radius",
    "cwp": "Cloud_Water_Path",
    "ctt": "cloud_top_temperature_1km",
}
LIQUID, ICE = 1, 2
PROPERTIES = [
    *(f"{name}_{moment}" for name in RETRIEVALS for moment in ("mean", "std")),
    *("emissivity_mean", "liquid_fraction", "ice_fraction", "multilayer_fraction"),
]


def read_mask(cloud: File) -> np.ndarray:
    field = cloud["Cloud_Mask_1km"]
    if len(field.shape) != 3 or field.dtype.itemsize != 1:
        raise field.error(f"is {field.dtype} {field.shape}, not bytes by (row, column, byte)")
    return np.ascontiguousarray(field.read()[:, :, 0]).view(np.uint8)


def properties(cloud: File, squares: Squares, shape: tuple[int, ...]) -> Columns:
    """Means and deviations are over valid retrievals; fractions are of the whole square."""

    def checked(name: str) -> Dataset:
        field = cloud[name]
        if field.shape != shape or field.dtype.itemsize > 2:
            raise field.error(f"is {field.dtype} {field.shape}, not 8 or 16-bit counts like the mask's {shape}")
        return field

    def moments(name: str) -> np.ndarray:
        field = checked(name)
        return squares.moments(field.read(), field.packing())

    columns = {}
    for short, name in RETRIEVALS.items():
        _, columns[f"{short}_mean"], columns[f"{short}_std"] = moments(name)
    phase, layers = checked("Cloud_Phase_Infrared_1km").read(), checked("Cloud_Multi_Layer_Flag")
    multilayer = layers.packing()._replace(low=2)
    return columns | {
        "emissivity_mean": moments("cloud_emissivity_1km")[1],
        "liquid_fraction": squares.fraction(phase == LIQUID),
        "ice_fraction": squares.fraction(phase == ICE),
        "multilayer_fraction": squares.moments(layers.read(), multilayer)[0] / squares.size**2,
    }
