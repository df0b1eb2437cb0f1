"""Simulated GOES cloud optical depth, in the real products' names, grid, packings and quality flags."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import netCDF4
import numpy as np

from cloudhpc.synthetic.textures import pattern

SCALE, CHUNK = 0.00244163, 226
EDGE = 0.151872  # of the full disk, in radians from its centre
WINDOW = np.array([[1356, 2712], [3164, 4972]])  # of rows and columns at 2 km; the rest is left unwritten
SCAN = timedelta(minutes=10)
EPOCH = np.datetime64("2000-01-01T12:00", "ms")

# meaning: (mask, value)
OLD_FLAGS = {
    "day_algorithm_pixel_qf": (1, 0),
    "night_algorithm_pixel_qf": (1, 1),
    "good_quality_qf": (30, 0),
    "degraded_quality_due_to_snow_or_sea_ice_qf": (30, 2),
    "degraded_quality_due_to_twilight_qf": (30, 4),
    "invalid_due_to_clear_conditions_qf": (30, 6),
    "invalid_due_LZA_threshold_exceeded_qf": (30, 8),
    "degraded_due_to_LZA_threshold_exceeded_qf": (30, 10),
    "invalid_due_to_not_geolocated_qf": (30, 12),
    "invalid_due_to_missing_or_bad_input_data_qf": (30, 14),
    "degraded_due_to_nonconvergence_qf": (30, 16),
}
NEW_BITS = ["not_day", "not_night", "degraded", "snow_or_ice", "twilight", "nonconvergence", "glint", "ice"]
NEW_FLAGS = {f"{name}_qf": (1 << bit, 1 << bit) for bit, name in enumerate([*NEW_BITS, "thick", "thin"])}


class Organisation(NamedTuple):
    name: str
    wavelength: float  # km
    elongation: float
    threshold: float  # cloud lies where the pattern is above this
    thickness: float  # optical, per unit of the pattern


# After the trades' four named patterns. Gravel and flowers differ in texture alone.
ORGANISATIONS = [
    Organisation("sugar", 24, 1, 0.9, 6),
    Organisation("gravel", 50, 1, 0.5, 18),
    Organisation("flowers", 170, 1, 0.5, 18),
    Organisation("fish", 110, 4, -0.1, 24),
]


@dataclass(frozen=True)
class Scene:
    start: datetime
    organisation: int = 0  # the same all over
    pixel_km: int = 4
    old: bool = True  # signed packing, with fill for clear sky
    night: bool = False
    satellite: int = 16
    longitude: float = -75
    seed: int = 0

    @property
    def window(self) -> tuple[slice, ...]:
        return tuple(slice(*ends) for ends in WINDOW * 2 // self.pixel_km)

    @property
    def file_name(self) -> str:
        start, end = (f"{time:%Y%j%H%M%S}0" for time in (self.start, self.start + SCAN))
        product = "COD2KMF" if self.pixel_km == 2 else "CODF"
        return f"OR_ABI-L2-{product}-M6_G{self.satellite}_s{start}_e{end}_c{end}.nc"


def simulate(scene: Scene) -> tuple[np.ndarray, np.ndarray]:
    """The window's counts and quality flags."""
    random, kind = np.random.default_rng(scene.seed), ORGANISATIONS[scene.organisation]
    cells, thick = random.uniform(0.92, 1.08, 2)
    rows, cols = (part.stop - part.start for part in scene.window)
    field = pattern(random, (rows, cols), kind.wavelength * cells / scene.pixel_km, kind.elongation)
    depth = np.clip((field - kind.threshold) * kind.thickness * thick, 0, 16 if scene.night else 160)
    counts = np.rint(depth / SCALE).astype(np.uint16)
    if scene.old:
        return np.where(counts, counts, 65535), np.where(counts, 0, 6).astype(np.uint8) | scene.night
    return counts, np.where(counts, 4 | 32, 0).astype(np.uint16) | (1 if scene.night else 2)


def write(scene: Scene, folder: Path, fields: tuple[np.ndarray, np.ndarray] | None = None) -> Path:
    """Into NOAA's tree under `folder`."""
    path = folder / f"{scene.start:%Y/%j/%H}" / scene.file_name
    path.parent.mkdir(parents=True, exist_ok=True)
    (counts, flags), step = fields or simulate(scene), 28e-6 * scene.pixel_km
    with netCDF4.Dataset(path, "w") as file:
        file.title = "Simulated by cloudhpc. Not satellite observations."
        for name, sign in (("y", -1), ("x", 1)):
            file.createDimension(name, round(2 * EDGE / step))
            axis = file.createVariable(name, "i2", name)
            axis[:] = np.arange(len(axis))
            axis.setncatts(
                {"scale_factor": np.float32(sign * step), "add_offset": np.float32(sign * (step / 2 - EDGE))}
            )
        time = file.createVariable("t", "f8")
        time[:] = (np.datetime64(scene.start + SCAN / 2) - EPOCH) / np.timedelta64(1, "s")
        time.units = "seconds since 2000-01-01 12:00:00"
        projection = {"perspective_point_height": 35786023.0, "longitude_of_projection_origin": float(scene.longitude)}
        projection |= {"semi_major_axis": 6378137.0, "semi_minor_axis": 6356752.31414}
        file.createVariable("goes_imager_projection", "i4").setncatts({**projection, "sweep_angle_axis": "x"})
        packing = {"scale_factor": np.float32(SCALE), "add_offset": np.float32(0), "units": "1"}
        _write_image(file, scene, "COD", counts, {"valid_range": [0, 65530]}, packing)
        table = OLD_FLAGS if scene.old else NEW_FLAGS
        masks, values = zip(*table.values(), strict=True)
        numbers = {"flag_masks": masks, "flag_values": values}
        _write_image(file, scene, "DQF", flags, numbers, {"flag_meanings": " ".join(table)})
    return path


def _write_image(
    file: netCDF4.Dataset, scene: Scene, name: str, values: np.ndarray, like_values: dict, others: dict[str, Any]
) -> None:
    stored = np.dtype(f"{'i' if scene.old else 'u'}{values.itemsize}")
    options: dict[str, Any] = {"zlib": True, "complevel": 1, "chunksizes": (CHUNK, CHUNK)}
    image = file.createVariable(name, stored, ("y", "x"), fill_value=np.array(-1).astype(stored), **options)
    image[scene.window] = values.view(stored)
    typed = {key: np.array(numbers).astype(stored) for key, numbers in like_values.items()}
    image.setncatts(typed | others | ({"_Unsigned": "true"} if scene.old else {}))
