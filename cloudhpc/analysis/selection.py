"""Which patches an analysis takes, and which classes it sorts them into."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from cloudhpc.errors import CloudhpcError, require
from cloudhpc.sensors.region import Region, contains, require_region
from cloudhpc.settings import Settings

ISCCP_THICKNESS, ISCCP_PRESSURE = (3.6, 23), (440, 680)
ISCCP_NAMES = [
    *("cirrus", "cirrostratus", "deep convection"),
    *("altocumulus", "altostratus", "nimbostratus"),
    *("cumulus", "stratocumulus", "stratus"),
]
SECONDS_IN = {"s": 1, "sec": 1, "min": 60, "h": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "week": 604_800}
AGAINST = {"labelled": "labelled patches", "observed": "all observed patches, clear ones included"}


@dataclass(frozen=True)
class Selection(Settings):
    region: Region | None = None
    start: str | None = None  # a year, a month or a day
    end: str | None = None  # likewise, and included
    platform: str | None = None
    classes: Literal["model", "isccp"] = "model"
    against: Literal["labelled", "observed"] = "labelled"
    time_format: str | None = None  # of CSV tables

    __pydantic_config__ = {"allow_inf_nan": False, "coerce_numbers_to_str": True}  # noqa: RUF012

    def __post_init__(self) -> None:
        if self.region:
            require_region(self.region)
        if self.start and self.end:
            require(date(self.start) < _after(self.end), f"start {self.start} is after end {self.end}")
        for text in filter(None, (self.start, self.end)):
            date(text)

    def in_period(self, time: np.ndarray) -> np.ndarray:
        inside = ~np.isnat(time)
        if self.start:
            inside &= time >= date(self.start)
        if self.end:
            inside &= time < _after(self.end)
        return inside

    def in_region(self, lat: np.ndarray, lon: np.ndarray) -> np.ndarray | np.bool_:
        return contains(self.region, lat, lon) if self.region else np.True_


def date(text: str) -> np.datetime64:
    """As precise as it was typed."""
    try:
        value = np.datetime64(text)
    except ValueError:
        value = np.datetime64("NaT", "Y")
    if not 1900 <= value.astype("datetime64[Y]").astype(np.int64) + 1970 <= 2200:
        raise CloudhpcError(f"{text!r} is not a date like 2003, 2003-07 or 2003-07-31")
    return value


def _after(text: str) -> np.datetime64:
    """The end of that year, month or day."""
    return date(text) + np.timedelta64(1, np.datetime_data(date(text).dtype)[0])  # type: ignore[call-overload]


def seconds_of(text: str) -> int:
    """pandas would read a bare number as nanoseconds, and "1m" as a minute where a month may be meant."""
    typed = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+?)s?", str(text).strip().lower())
    if not typed or typed[2] not in SECONDS_IN:
        raise CloudhpcError(f"{text!r} is not a duration like 30min, 3h or 1d")
    seconds = float(typed[1]) * SECONDS_IN[typed[2]]
    require(seconds < 1e9, f"{text!r} is longer than the limit of 30 years")
    return round(seconds)


def isccp_classes(thickness: np.ndarray, pressure: np.ndarray) -> np.ndarray:
    """From 1 to 9, high and thin cloud first. Without both properties, -1."""
    column = sum((thickness >= edge).view(np.int8) for edge in ISCCP_THICKNESS)
    row = sum((pressure >= edge).view(np.int8) for edge in ISCCP_PRESSURE)
    return np.where((thickness >= 0) & (pressure > 0), 1 + column + 3 * row, -1)
