"""ISCCP's nine cloud types, by optical thickness and top pressure."""

import numpy as np

ISCCP_THICKNESS, ISCCP_PRESSURE = (3.6, 23), (440, 680)
ISCCP_NAMES = [
    *("cirrus", "cirrostratus", "deep convection"),
    *("altocumulus", "altostratus", "nimbostratus"),
    *("cumulus", "stratocumulus", "stratus"),
]


def isccp_classes(thickness: np.ndarray, pressure: np.ndarray) -> np.ndarray:
    """From 1 to 9, high and thin cloud first. Without both properties, -1."""
    column = sum((thickness >= edge).view(np.int8) for edge in ISCCP_THICKNESS)
    row = sum((pressure >= edge).view(np.int8) for edge in ISCCP_PRESSURE)
    return np.where((thickness >= 0) & (pressure > 0), 1 + column + 3 * row, -1)
