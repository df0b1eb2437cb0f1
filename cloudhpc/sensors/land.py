"""Natural Earth's 1:50m ("fine") and 1:110m ("coarse") land polygons, which are in the public domain.

land.npz has their corners as (longitude, latitude) in hundredths of a degree, and the length of each ring.
"""

from functools import cache
from pathlib import Path

import numpy as np


@cache
def rings(detail: str) -> list[np.ndarray]:
    with np.load(Path(__file__).with_name("land.npz")) as file:
        return np.split(file[detail] / 100, file[f"{detail}_lengths"].cumsum()[:-1])


def is_land(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    from matplotlib.path import Path as Outline

    points = np.column_stack([(lon + 180) % 360 - 180, lat])
    return np.logical_xor.reduce([Outline(ring).contains_points(points) for ring in rings("coarse")])
