"""File names: which product, platform and start time, and so which files belong together."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cloudhpc.sensors.granules import ABSENT, Granules
from cloudhpc.sensors.paths import Paths

RADIANCE, CLOUD, GEOLOCATION = range(3)
PLATFORMS = ["Aqua", "Terra"]

_ARCHIVE = (
    r"(?i:(?:thin_)?M(?P<platform>[OY])D(?P<product>021KM|06_L2|03)\.A(?P<day>\d{7})\.(?P<minute>\d{4})"
    r"(?:\.(?P<collection>\d{3})\b)?(?:\.(?P<produced>\d{13}))?)"
)
_BROADCAST = r"(?P<platform>[ta])1\.(?P<day>\d{5})\.(?P<minute>\d{4})\.(?P<product>1000m|mod06|geo)"
PATTERN = rf"{_ARCHIVE}.*\.(?i:hdf)|{_BROADCAST}\.hdf"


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
    forms = [(_ARCHIVE, ["021km", "06_l2", "03"], "o", 0), (_BROADCAST, ["1000m", "mod06", "geo"], "t", 2_000_000)]
    for pattern, products, terra, century in forms:
        found = pc.extract_regex(names, f"^{pattern}")
        rows, found = np.flatnonzero(found.is_valid()), found.drop_null()
        words = {field.name: pc.ascii_lower(found.field(field.name).cast(pa.string())) for field in found.type}
        day, minute, collection, produced = (
            pc.ascii_lpad(words[name], 1, "0").cast(pa.int64()).to_numpy() if name in words else 0
            for name in ("day", "minute", "collection", "produced")
        )
        observation = ((century + day) * 10**4 + minute) * 2 + np.asarray(pc.equal(words["platform"], terra))
        slots[rows] = observation * 3 + pc.index_in(words["product"], pa.array(products)).to_numpy()
        final = (pattern == _ARCHIVE) & ~np.asarray(pc.match_substring(names, "NRT"))[rows]
        versions[rows] = (final * 10**3 + collection) * 10**13 + produced
