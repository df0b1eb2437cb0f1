"""Which patches an analysis takes, and which classes it sorts them into."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from cloudhpc.errors import CloudhpcError, require
from cloudhpc.sensors.region import Region, contains, require_region
from cloudhpc.settings import Settings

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
