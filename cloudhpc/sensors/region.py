"""A box of latitude and longitude. One whose west is the larger crosses the date line."""

from typing import Any

import numpy as np

from cloudhpc.errors import require

Region = tuple[float, float, float, float]  # south, north, west, east
EARTH_RADIUS = 6371.0  # km


def require_region(region: Region) -> None:
    south, north, west, east = region
    require(
        -90 <= south < north <= 90 and west != east and abs(west) <= 360 and abs(east) <= 360,
        f"setting region must be south, north, west, east in degrees, not {region}",
    )


def width(region: Region) -> float:
    return (region[3] - region[2]) % 360 or 360


def contains(region: Region, lat: Any, lon: Any) -> Any:
    south, north, west, _ = region
    return (south <= lat) & (lat <= north) & (np.subtract(lon, west, dtype=float) % 360 <= width(region))


def lattice(region: Region, down: int, across: int) -> tuple[np.ndarray, np.ndarray]:
    """A column of latitudes and a row of longitudes, from edge to edge."""
    return np.linspace(*region[:2], down)[:, None], region[2] + np.linspace(0, width(region), across)


def kilometres(lat: Any, lon: Any, other_lat: Any, other_lon: Any) -> Any:
    """Along the great circle."""
    north, east = (np.sin(np.radians(angle) / 2) ** 2 for angle in (lat - other_lat, lon - other_lon))
    haversine = north + np.cos(np.radians(lat)) * np.cos(np.radians(other_lat)) * east
    return 2 * EARTH_RADIUS * np.arcsin(np.sqrt(np.minimum(haversine, 1)))
