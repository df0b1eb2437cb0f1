"""Cloud properties, and their moments within groups of patches."""

from collections.abc import Mapping
from typing import Any

import numpy as np

PROPERTIES = {
    "cloud_fraction": ("cloud fraction", "1"),
    "cot_mean": ("optical thickness", "1"),
    "ctp_mean": ("top pressure", "hPa"),
    "cer_mean": ("effective radius", "um"),
    "cwp_mean": ("water path", "g m-2"),
    "ctt_mean": ("top temperature", "K"),
    "emissivity_mean": ("emissivity", "1"),
}


def short(column: str) -> str:
    return column.removesuffix("_mean")


def described(column: str, wording: str) -> dict[str, str]:
    name, units = PROPERTIES[column]
    return {"long_name": wording.format(name), "units": units}


def ratio(above: Any, below: Any) -> np.ndarray:
    """NaN where there is nothing to divide by."""
    return above / np.where(below > 0, below, np.nan)


def moments(groups: np.ndarray, values: np.ndarray, count: int, highest: int = 2) -> np.ndarray:
    """(power, group): sums of the powers of the values that are known."""
    known = np.isfinite(values)
    if not known.all():
        groups, values = groups[known], values[known]
    values = values.astype(float)
    return np.array([np.bincount(groups, powers, count) for powers in (None, values, values**2)[: highest + 1]], float)


def mean_and_deviation(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean = ratio(sums[1], sums[0])
    return mean, np.sqrt(np.maximum(ratio(sums[2], sums[0]) - mean**2, 0))


def class_statistics(sums: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Dataset variables along `label`, from each property's `moments`."""
    variables = {}
    for column, own in sums.items():
        mean, deviation = mean_and_deviation(own)
        variables[f"class_{short(column)}"] = ("label", mean, described(column, "mean {} of the class"))
        variables[f"class_{short(column)}_std"] = ("label", deviation, described(column, "deviation of its {}"))
    return variables
