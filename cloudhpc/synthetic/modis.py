"""Simulated MODIS granules, with the real products' datasets, packing and names.

The radiative transfer is a caricature: enough to give each band a plausible range and noise.
"""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from pyhdf.SD import SD, SDC

from cloudhpc.sensors.modis.geolocation import EPOCH, LEAP_DAYS
from cloudhpc.sensors.modis.hdf4 import DTYPES
from cloudhpc.synthetic.clouds import Sky, sky
from cloudhpc.synthetic.swath import COLUMNS, SCAN_ROWS, swath

Field = tuple[np.ndarray, dict[str, Any]]  # stored values and attributes
Products = dict[str, dict[str, Field]]

SCAN_SECONDS = 1.477
SOLAR_BANDS = {3: 400.0, 4: 380.0, 5: 90.0, 6: 40.0, 7: 10.0}  # the radiance of thick cloud
EMISSIVE_BANDS = dict(  # the wavelength, um
    zip(
        [*range(20, 26), *range(27, 37)],
        [3.75, 3.96, 3.96, 4.05, 4.47, 4.52, 6.72, 7.33, 8.55, 9.73, 11.03, 12.02, 13.34, 13.64, 13.94, 14.24],
        strict=True,
    )
)
NOISE_COUNTS = 12  # makes the bands compress about as poorly as real ones


@dataclass(frozen=True)
class Scene:
    start: datetime
    platform: str = "Terra"
    lat: float = -20
    lon: float = -90
    heading: float = 192
    scans: int = 203
    land: float = 0  # the share of columns, from the last
    night: float = 0  # the share of scans, from the last
    geolocation: bool = False  # whether it has a MOD03 file
    seed: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.scans * SCAN_ROWS, COLUMNS

    def file_name(self, product: str) -> str:
        prefix = "MOD" if self.platform == "Terra" else "MYD"
        return f"{prefix}{product}.A{self.start:%Y%j.%H%M}.061.{self.start:%Y%j}235959.hdf"


def simulate(scene: Scene) -> Products:
    random, clouds = np.random.default_rng([scene.seed, 2]), sky(scene.seed, scene.shape)
    rows, cols = np.indices(scene.shape, sparse=True)
    land = cols - COLUMNS * (1 - scene.land) >= (40 * np.sin(rows / 150) if 0 < scene.land < 1 else 0)
    day = np.broadcast_to(rows // SCAN_ROWS < scene.scans * (1 - scene.night), scene.shape)
    lat, lon, sensor = swath(scene.lat, scene.lon, scene.heading, scene.scans)
    solar = np.where(day, 30, 100) + cols / 100 + rows / 200
    start = np.datetime64(scene.start, "ms")
    seconds = (start - EPOCH) / np.timedelta64(1, "s") + np.searchsorted(LEAP_DAYS, start, side="right")
    times = np.broadcast_to(seconds + rows // SCAN_ROWS * SCAN_SECONDS, scene.shape)

    def geometry(part: Any, sensor_name: str, solar_name: str) -> dict[str, Field]:
        return {
            "Latitude": _pack(lat[part], "f4", -999, (-90, 90)),
            "Longitude": _pack(lon[part], "f4", -999, (-180, 180)),
            sensor_name: _pack(sensor[part], "i2", -32767, (0, 18000), 0.01),
            solar_name: _pack(solar[part], "i2", -32767, (0, 18000), 0.01),
        }

    ties = np.s_[2::5, 2:1350:5]
    products = {
        "021KM": _radiances(clouds, land, day, random),
        "06_L2": _retrievals(clouds, land, day, random) | geometry(ties, "Sensor_Zenith", "Solar_Zenith"),
    }
    products["06_L2"]["Scan_Start_Time"] = _pack(times[ties], "f8", -999, (0, 3.1558e9))
    if scene.geolocation:
        products["03"] = geometry(np.s_[:], "SensorZenith", "SolarZenith")
    return products


def write(scene: Scene, folder: Path, products: Products | None = None, deflate: int = 1) -> list[Path]:
    """Into NASA's product trees under `folder`. deflate is zlib's level, or 0 for no compression."""
    paths = []
    for product, fields in (products or simulate(scene)).items():
        name = scene.file_name(product)
        paths.append(folder / name.partition(".")[0] / f"{scene.start:%Y/%j}" / name)
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        file = SD(str(paths[-1]), SDC.WRITE | SDC.CREATE | SDC.TRUNC)
        file.title = "Simulated by cloudhpc. Not satellite observations."
        for dataset, field in fields.items():
            _write_field(file, dataset, *field, deflate)
        file.end()
    return paths


def _write_field(file: SD, name: str, values: np.ndarray, attributes: dict[str, Any], deflate: int) -> None:
    kinds = {np.dtype(dtype): kind for kind, dtype in DTYPES.items()}
    sds = file.create(name, kinds[values.dtype], values.shape)
    for key, value in attributes.items():
        kind = SDC.CHAR8 if isinstance(value, str) else kinds[value.dtype]
        sds.attr(key).set(kind, value if isinstance(value, str) else value.tolist())
    if (values != attributes["_FillValue"]).any():  # real night granules leave such datasets unwritten too
        if deflate:
            sds.setcompress(SDC.COMP_DEFLATE, deflate)
        sds[:] = values
    sds.endaccess()


def _pack(
    values: np.ndarray, dtype: str, fill: float, valid: tuple[float, float], scale: float = 1, offset: float = 0
) -> Field:
    stored = values / scale + offset
    stored = np.where(np.isnan(stored), fill, stored if dtype[0] == "f" else np.rint(stored)).astype(dtype)
    attributes = {"_FillValue": np.array(fill, dtype), "valid_range": np.array(valid, dtype)}
    return stored, attributes | {"scale_factor": np.float64(scale), "add_offset": np.float64(offset)}


def _top_temperature(clouds: Sky) -> np.ndarray:
    return 293 * (clouds.top_pressure / 1013) ** 0.19


def _emissivity(clouds: Sky) -> np.ndarray:
    return 1 - np.exp(-clouds.thickness / 2)


def _planck(wavelength: float, kelvin: Any) -> Any:
    return 1.191e8 / wavelength**5 / (np.exp(14388 / wavelength / kelvin) - 1)


def _radiances(clouds: Sky, land: np.ndarray, day: np.ndarray, random: np.random.Generator) -> dict[str, Field]:
    albedo, emissivity, top = (clouds.thickness / (clouds.thickness + 7), _emissivity(clouds), _top_temperature(clouds))
    surface = np.where(land, np.float32(0.25), np.float32(0.02))

    def solar(band: int) -> np.ndarray:
        absorbed = clouds.radius * 0.008 * max(band - 4, 0)
        return SOLAR_BANDS[band] * (albedo * (1 - absorbed) + (1 - albedo) * surface)

    def emissive(band: int) -> np.ndarray:
        wavelength = EMISSIVE_BANDS[band]
        return emissivity * _planck(wavelength, top) + (1 - emissivity) * float(_planck(wavelength, 295))

    def pack(brightest: dict[int, float], radiance: Any, offset: float) -> Field:
        scales = (np.array([*brightest.values()]) / 20000 * random.uniform(0.98, 1.02, len(brightest))).astype("f4")
        counts = np.empty((len(brightest), *day.shape), np.uint16)
        for plane, band, scale in zip(counts, brightest, scales, strict=True):
            noise = NOISE_COUNTS * random.standard_normal(day.shape, np.float32)
            plane[:] = np.clip(radiance(band) / scale + offset + noise, 0, 32767)
        return counts, {
            "_FillValue": np.uint16(65535),
            "valid_range": np.array([0, 32767], np.uint16),
            "band_names": ",".join(map(str, brightest)),
            "radiance_scales": scales,
            "radiance_offsets": np.full(len(scales), offset, np.float32),
        }

    reflected = pack(SOLAR_BANDS, solar, 0)
    reflected[0][:, ~day] = 65535
    warmest = {band: _planck(wavelength, 320) for band, wavelength in EMISSIVE_BANDS.items()}
    return {"EV_500_Aggr1km_RefSB": reflected, "EV_1KM_Emissive": pack(warmest, emissive, 2035.93)}


def _retrievals(clouds: Sky, land: np.ndarray, day: np.ndarray, random: np.random.Generator) -> dict[str, Field]:
    cloudy, ice = clouds.thickness > 0.1, clouds.top_pressure < 440
    confidence = np.select([cloudy, clouds.thickness > 0.05, clouds.thickness > 0], [0, 1, 2], 3)
    first = 1 | confidence << 1 | day << 3 | 0b11_0000 | land * 0b1100_0000  # 11_0000: no glint, no snow
    mask = np.stack([first, np.where(cloudy, 0xDF, 0xFF)], axis=-1).astype(np.uint8).view(np.int8)

    def retrieved(values: np.ndarray, where: np.ndarray = cloudy & day) -> np.ndarray:
        return np.where(where, values * (1 + 0.002 * random.standard_normal(day.shape, np.float32)), np.nan)

    layers = np.where(cloudy & day, 1 + 2 * (ice & (clouds.thickness > 30)), np.nan)
    return {
        "Cloud_Mask_1km": (mask, {"_FillValue": np.int8(0), "valid_range": np.array([0, -1], np.int8)}),
        "Cloud_Optical_Thickness": _pack(retrieved(clouds.thickness), "i2", -9999, (0, 15000), 0.01),
        "Cloud_Effective_Radius": _pack(retrieved(clouds.radius), "i2", -9999, (0, 10000), 0.01),
        "Cloud_Water_Path": _pack(retrieved(clouds.thickness * clouds.radius * 2 / 3), "i2", -9999, (0, 10000)),
        "cloud_top_pressure_1km": _pack(retrieved(clouds.top_pressure, cloudy), "i2", -999, (10, 11000), 0.1),
        "cloud_top_temperature_1km": _pack(
            retrieved(_top_temperature(clouds), cloudy), "i2", -999, (0, 20000), 0.01, -15000
        ),
        "cloud_emissivity_1km": _pack(retrieved(_emissivity(clouds), cloudy), "i1", 127, (0, 100), 0.01),
        "Cloud_Phase_Infrared_1km": _pack(cloudy * (1 + ice), "i1", 127, (0, 6)),
        "Cloud_Multi_Layer_Flag": _pack(layers, "i1", 0, (0, 10)),
    }
