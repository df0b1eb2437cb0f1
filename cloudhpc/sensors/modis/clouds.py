"""The cloud product: its mask, and each patch's cloud properties."""

import math

import numpy as np

from cloudhpc.sensors.modis.dataset import Dataset, File
from cloudhpc.sensors.sensor import Columns
from cloudhpc.sensors.squares import Squares

# The mask's first byte. Fill is 0, which would read as cloudy water but for the first bit.
DETERMINED, CLOUDINESS, DAY, SURFACE = 0b1, 0b110, 0b1000, 0b1100_0000
MOST_PIXELS = 30_000_000  # in a granule, which has 2.8 million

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


def read_mask(cloud: File, mask_only: bool) -> np.ndarray:
    """MOD06 has the bytes of a pixel on its last axis, and MOD35, which has the mask only, on its first."""
    field = cloud["Cloud_Mask" if mask_only else "Cloud_Mask_1km"]
    if len(field.shape) != 3 or field.dtype.itemsize != 1:
        raise field.error(f"is {field.dtype} {field.shape}, not some bytes for each row and column")
    if math.prod(field.shape[1:] if mask_only else field.shape[:2]) > MOST_PIXELS:
        raise field.error(f"claims a shape of {field.shape}; the limit is {MOST_PIXELS:,} pixels")
    return np.ascontiguousarray(field.read([0])[0] if mask_only else field.read()[:, :, 0]).view(np.uint8)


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
