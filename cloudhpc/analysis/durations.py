"""Durations as users type them."""

import re

from cloudhpc.errors import CloudhpcError, require

SECONDS_IN = {"s": 1, "sec": 1, "min": 60, "h": 3600, "hour": 3600, "d": 86_400, "day": 86_400, "week": 604_800}


def seconds_of(text: str) -> int:
    """pandas would read a bare number as nanoseconds, and "1m" as a minute where a month may be meant."""
    typed = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([a-z]+?)s?", str(text).strip().lower())
    if not typed or typed[2] not in SECONDS_IN:
        raise CloudhpcError(f"{text!r} is not a duration like 30min, 3h or 1d")
    seconds = float(typed[1]) * SECONDS_IN[typed[2]]
    require(seconds < 1e9, f"{text!r} is longer than the limit of 30 years")
    return round(seconds)
