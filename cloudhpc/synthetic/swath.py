"""The viewing geometry of a MODIS swath over a spherical Earth, overlapping scans included."""

from typing import NamedTuple

import numpy as np

from cloudhpc.sensors.region import EARTH_RADIUS

ALTITUDE = 705.0  # km
COLUMNS, SCAN_ROWS = 1354, 10
PIXEL_ANGLE = 1 / ALTITUDE  # a kilometre at nadir


class Swath(NamedTuple):
    lat: np.ndarray
    lon: np.ndarray
    sensor_zenith: np.ndarray


def swath(lat: float, lon: float, heading: float, scans: int) -> Swath:
    """Centred on (lat, lon), flying `heading` degrees east of north."""
    lat, lon, heading = np.radians([lat, lon, heading])
    up = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    east = np.array([-np.sin(lon), np.cos(lon), 0])
    forward = np.cos(heading) * np.cross(up, east) + np.sin(heading) * east

    scan_angle = (np.arange(COLUMNS) - (COLUMNS - 1) / 2) * PIXEL_ANGLE
    zenith = np.arcsin((1 + ALTITUDE / EARTH_RADIUS) * np.sin(scan_angle))
    across = zenith - scan_angle
    footprint = EARTH_RADIUS * np.sin(across) / np.sin(scan_angle) * PIXEL_ANGLE
    scan, detector = np.divmod(np.arange(scans * SCAN_ROWS)[:, None], SCAN_ROWS)
    along = ((scan - (scans - 1) / 2) * SCAN_ROWS + (detector - 4.5) * footprint) / EARTH_RADIUS
    ahead, under = np.sin(along) * np.cos(across), np.cos(along) * np.cos(across)
    axes = zip(up, forward, np.cross(forward, up), strict=True)
    x, y, z = (under * u + ahead * f + np.sin(across) * s for u, f, s in axes)
    zeniths = np.broadcast_to(np.degrees(np.abs(zenith)), x.shape)
    return Swath(np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x)), zeniths)
