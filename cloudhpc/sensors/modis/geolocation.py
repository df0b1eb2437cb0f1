"""Where and when a patch's centre was seen, and under what angles."""

from collections.abc import Callable

import numpy as np

from cloudhpc.sensors.modis.dataset import Dataset, File
from cloudhpc.sensors.sensor import Columns
from cloudhpc.sensors.squares import Squares

SCAN_ROWS = 10
# The 5 km grid holds every fifth pixel from pixel 2, so two rows of each scan.
TIE_STEP, TIE_START = 5, 2

EPOCH = np.datetime64("1993-01-01", "ms")
# Days that began just after a leap second, since the epoch (IERS Bulletin C).
LEAP_DAYS = np.array(
    ["1993-07", "1994-07", "1996-01", "1997-07", "1999-01", "2006-01", "2009-01", "2012-07", "2015-07", "2017-01"],
    "datetime64[ms]",
)

# Reads a field at the central pixels, as (patch, 4, tie points), and gives the tie points' weights.
Sampler = Callable[[Dataset], tuple[np.ndarray, np.ndarray]]


def locate(squares: Squares, shape: tuple[int, ...], cloud: File, geolocation: File | None) -> Columns:
    """time, lat, lon and the zenith angles, as means over each square's four central pixels."""
    middle = np.array([(squares.size - 1) // 2, squares.size // 2])
    rows = squares.corners[:, :1] + middle.repeat(2)
    cols = squares.corners[:, 1:] + np.tile(middle, 2)
    coarse = _from_5km(rows, cols, shape)
    seconds, _ = coarse(cloud["Scan_Start_Time"])
    if geolocation is None:
        file, sample, zeniths = cloud, coarse, ("Sensor_Zenith", "Solar_Zenith")
    else:
        file, sample, zeniths = geolocation, _from_1km(rows, cols, shape), ("SensorZenith", "SolarZenith")

    # Averaging unit vectors is right across the date line and at the poles.
    (lat, weights), (lon, _) = sample(file["Latitude"]), sample(file["Longitude"])
    lat, lon = np.radians(lat), np.radians(lon)
    vectors = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    x, y, z = (vectors * weights).sum(axis=(2, 3))
    sensor, solar = ((sample(file[name])[0] * weights).sum(axis=(1, 2)) for name in zeniths)
    return {
        "time": utc(seconds[:, -1, 0]),
        "lat": np.degrees(np.arctan2(z, np.hypot(x, y))),
        "lon": np.degrees(np.arctan2(y, x)),
        "sensor_zenith": np.abs(sensor),
        "solar_zenith": np.abs(solar),
    }


def utc(tai_seconds: np.ndarray) -> np.ndarray:
    """Scan times count leap seconds, and UTC doesn't. NaN becomes NaT."""
    leaps = (LEAP_DAYS - EPOCH) / np.timedelta64(1, "s") + np.arange(1, len(LEAP_DAYS) + 1)
    seconds = tai_seconds - np.searchsorted(leaps, tai_seconds, side="right")
    return EPOCH + np.rint(seconds * 1000).astype("timedelta64[ms]")


def _from_1km(rows: np.ndarray, cols: np.ndarray, shape: tuple[int, ...]) -> Sampler:
    def sample(field: Dataset) -> tuple[np.ndarray, np.ndarray]:
        if field.shape != shape:
            raise field.error(f"is {field.shape}, but the granule's cloud mask is {shape}")
        return field.packing().decode(field.read()[rows, cols])[..., None], np.full((1, 4, 1), 0.25)

    return sample


def _from_5km(rows: np.ndarray, cols: np.ndarray, shape: tuple[int, ...]) -> Sampler:
    """Bilinear within each pixel's own scan, because scans overlap towards the swath's edges."""

    def sample(field: Dataset) -> tuple[np.ndarray, np.ndarray]:
        scans = -(-shape[0] // SCAN_ROWS)
        if len(field.shape) != 2 or field.shape[0] != 2 * scans or abs(field.shape[1] - shape[1] / TIE_STEP) > 1:
            raise field.error(f"is {field.shape}, which is not the 5 km grid of {shape} pixels")
        top, down = 2 * (rows // SCAN_ROWS), (rows % SCAN_ROWS - TIE_START) / TIE_STEP
        left = np.clip((cols - TIE_START) // TIE_STEP, 0, field.shape[1] - 2)
        right = (cols - TIE_START) / TIE_STEP - left
        ties = field.read()[top[..., None] + [0, 0, 1, 1], left[..., None] + [0, 1, 0, 1]]
        weights = np.stack([(1 - down) * (1 - right), (1 - down) * right, down * (1 - right), down * right], -1)
        return field.packing().decode(ties), weights / 4

    return sample
