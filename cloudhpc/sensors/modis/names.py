"""File names: which product, platform and start time, and so which files belong together."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from cloudhpc.sensors.sensor import Granule

RADIANCE, CLOUD, GEOLOCATION = range(3)

_ARCHIVE = re.compile(
    r"(?:thin_)?M(?P<platform>[OY])D(?P<product>021KM|06_L2|03)\.A(?P<day>\d{7})\.(?P<minute>\d{4})"
    r"(?:\.(?P<collection>\d{3}))?(?:\.(?P<produced>\d{13}))?.*\.hdf",
    re.IGNORECASE,
)
_BROADCAST = re.compile(r"(?P<platform>[ta])1\.(?P<day>\d{5})\.(?P<minute>\d{4})\.(?P<product>1000m|mod06|geo)\.hdf")
_PLATFORMS = {"o": "Terra", "t": "Terra", "y": "Aqua", "a": "Aqua"}
_PRODUCTS = {
    "021km": RADIANCE,
    "1000m": RADIANCE,
    "06_l2": CLOUD,
    "mod06": CLOUD,
    "03": GEOLOCATION,
    "geo": GEOLOCATION,
}


class Name(NamedTuple):
    key: str
    product: int
    version: tuple[bool, str, str]  # the largest is the one to read


def parse(path: str) -> Name | None:
    name = path.rpartition("/")[2]
    if match := _ARCHIVE.fullmatch(name):
        day, version = match["day"], ("NRT" not in name, match["collection"] or "", match["produced"] or "")
    elif match := _BROADCAST.fullmatch(name):
        day, version = "20" + match["day"], (False, "", "")
    else:
        return None
    platform = _PLATFORMS[match["platform"].lower()]
    return Name(f"{day}.{match['minute']}.{platform}", _PRODUCTS[match["product"].lower()], version)


def pair(paths: Iterable[str]) -> list[Granule]:
    """One granule per platform and start time, from the newest file of each product. A missing one is ""."""
    files: dict[str, list[str]] = defaultdict(lambda: ["", "", ""])
    for path in paths:
        if name := parse(path):
            chosen = files[name.key]
            rival = chosen[name.product] and parse(chosen[name.product])
            if not rival or name.version > rival.version:
                chosen[name.product] = path
    return [
        Granule(key, "Terra" if key.endswith("Terra") else "Aqua", tuple(files[key]))
        for key in sorted(files)
        if files[key][RADIANCE] or files[key][CLOUD]
    ]
