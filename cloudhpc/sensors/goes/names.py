"""File names: which product, satellite and scan."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cloudhpc.sensors.granules import Granule

PATTERN = (
    r"[A-Z]{2}_ABI-L2-(?P<product>[A-Z0-9]+?)(?:2KM)?(?P<sector>F|C|M[12]?)-M\d(?P<band>C\d\d)?"
    r"_G(?P<satellite>\d\d)_s(?P<start>\d{14})_e\d{14}_c(?P<created>\d{14}).*\.nc4?"
)


class Name(NamedTuple):
    key: str
    product: str  # such as COD, or CMIP-C13
    platform: str
    created: str


def parse(path: str) -> Name | None:
    if not (match := re.fullmatch(PATTERN, path.rpartition("/")[2])):
        return None
    platform, product = f"GOES-{match['satellite']}", "-".join(filter(None, match.group("product", "band")))
    # One scan can be published at two pixel sizes.
    grid = match["sector"] + ("2KM" if "2KM" in match[0] else "")
    return Name(f"{match['start']}.{platform}.{grid}", product, platform, match["created"])


def by_product(paths: Iterable[str]) -> dict[str, list[Granule]]:
    """Each product's scans in order of time, from the newest file of each."""
    products: dict[str, dict[str, Granule]] = {}
    named = ((name, path) for path in paths if (name := parse(path)))
    for name, path in sorted(named):
        products.setdefault(name.product, {})[name.key] = Granule(name.key, name.platform, (path,))
    return {product: list(scans.values()) for product, scans in products.items()}
