"""File names: which product, platform and start time, and so which files belong together."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cloudhpc.sensors.granules import ABSENT, Granules
from cloudhpc.sensors.paths import Paths

RADIANCE, CLOUD, GEOLOCATION, MASK = range(4)  # a mask stands in for an absent cloud product
PLATFORMS = ["Aqua", "Terra"]

_ARCHIVE = (
    r"(?i:(?:thin_)?M(?P<platform>[OY])D(?P<product>021KM|06_L2|35_L2|03)\.A(?P<day>\d{7})\.(?P<minute>\d{4})"
    r"(?:\.(?P<collection>\d{3})\b)?(?:\.(?P<produced>\d{13}))?)"
)
_BROADCAST = r"(?P<platform>[ta])1\.(?P<day>\d{5})\.(?P<minute>\d{4})\.(?P<product>1000m|mod06|mod35|geo)\b"
PATTERN = rf"(?:{_ARCHIVE}|{_BROADCAST}).*\.(?i:hdf|hdf5|h5|he5|nc|nc4)"


def is_mask_only(path: str) -> bool:
    return bool(re.match(r"(?i:(thin_)?M.D35_|.1\.[\d.]+mod35)", path.rpartition("/")[2]))


def pair(paths: Paths) -> Granules:
    """One granule for each platform and start time, from the newest file of each product."""
    slots, versions = np.full((2, len(paths)), ABSENT)
    start = 0
    for names in paths.names.chunks:
        _parse(names, slots[start : start + len(names)], versions[start : start + len(names)])
        start += len(names)
    order = np.lexsort((versions, slots))
    del versions
    order = order[slots[order] != ABSENT]
    newest = order[np.diff(slots[order], append=ABSENT) != 0]
    del order
    observations, products = np.divmod(slots[newest], 3)
    del slots
    first = np.diff(observations, prepend=ABSENT) != 0
    places = np.full((first.sum(), 3), ABSENT, np.int32)
    places[first.cumsum() - 1, products] = newest
    useful = (places[:, RADIANCE] != ABSENT) | (places[:, CLOUD] != ABSENT)
    times, terra = np.divmod(observations[first][useful], 2)
    platforms = pa.array(PLATFORMS).take(terra)
    stamps = pc.ascii_lpad(pa.array(times).cast(pa.string()), 11, "0")
    keys = pc.binary_join_element_wise(pc.binary_replace_slice(stamps, 7, 7, "."), platforms, ".")
    return Granules(keys, platforms, places[useful], paths)


def _parse(names: pa.Array, slots: np.ndarray, versions: np.ndarray) -> None:
    """A slot numbers a start time, platform and product. Of the files in one, the largest version is read."""
    forms = [
        (_ARCHIVE, ["021km", "06_l2", "03", "35_l2"], "o", 0),
        (_BROADCAST, ["1000m", "mod06", "geo", "mod35"], "t", 2_000_000),
    ]
    for pattern, products, terra, century in forms:
        found = pc.extract_regex(names, f"^{pattern}")
        rows, found = np.flatnonzero(found.is_valid()), found.drop_null()
        words = {field.name: pc.ascii_lower(found.field(field.name).cast(pa.string())) for field in found.type}
        day, minute, collection, produced = (
            pc.ascii_lpad(words[name], 1, "0").cast(pa.int64()).to_numpy() if name in words else 0
            for name in ("day", "minute", "collection", "produced")
        )
        observation = ((century + day) * 10**4 + minute) * 2 + np.asarray(pc.equal(words["platform"], terra))
        product = pc.index_in(words["product"], pa.array(products)).to_numpy()
        slots[rows] = observation * 3 + np.where(product == MASK, CLOUD, product)
        final = (pattern == _ARCHIVE) & ~np.asarray(pc.match_substring(names, "NRT"))[rows]
        original = np.asarray(pc.ends_with(names, ".hdf"))[rows]
        tenths = np.where(collection < 10, 10 * collection, collection)  # 006 is 6.0, 061 is 6.1 and 007 is 7.0
        versions[rows] = (((2 * (product != MASK) + final) * 10**3 + tenths) * 10**13 + produced) * 2 + original
