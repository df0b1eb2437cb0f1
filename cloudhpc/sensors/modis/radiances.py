"""The level-1B product: calibrated, checked and shrunk patches of the wanted bands."""

from collections.abc import Sequence

import numpy as np

from cloudhpc.sensors.modis.dataset import File
from cloudhpc.sensors.squares import Packing, Squares

LARGEST_COUNT = 32767  # everything above is an error code, named or not
EMISSIVE = "EV_1KM_Emissive"
# Bands 13 and 14 come in two gains, and aren't offered.
DATASETS = {
    **dict.fromkeys([1, 2], "EV_250_Aggr1km_RefSB"),
    **dict.fromkeys(range(3, 8), "EV_500_Aggr1km_RefSB"),
    **dict.fromkeys([*range(8, 13), *range(15, 20), 26], "EV_1KM_RefSB"),
    **dict.fromkeys([*range(20, 26), *range(27, 37)], EMISSIVE),
}


def needs_daylight(bands: Sequence[int]) -> bool:
    return any(DATASETS[band] != EMISSIVE for band in bands)


def shrink(file: File, bands: Sequence[int], squares: Squares, shape: tuple[int, ...], out: np.ndarray) -> np.ndarray:
    """Fill out(patch, band, y, x) with radiances in W/m2/um/sr. Returns which patches are wholly valid."""
    valid = np.ones(len(squares), bool)
    for name in dict.fromkeys(DATASETS[band] for band in bands):
        field = file[name]
        names = [part.strip(" \0") for part in field.attribute("band_names").split(",")]
        scales, offsets = (np.atleast_1d(field.attribute(f"radiance_{part}")) for part in ("scales", "offsets"))
        if field.dtype != np.uint16 or field.shape[1:] != shape:
            raise field.error(f"is {field.dtype} {field.shape}, not 16-bit bands like the cloud mask's {shape}")
        if not len(names) == len(scales) == len(offsets) == field.shape[0]:
            raise field.error("doesn't have one name, scale and offset for each band")
        if not np.isfinite(scales + offsets).all():
            raise field.error("has scales or offsets that are not numbers")
        channels = {}
        for channel, band in enumerate(bands):
            if DATASETS[band] == name:
                if str(band) not in names:
                    raise field.error(f"has no band {band}")
                channels[names.index(str(band))] = channel
        planes = sorted(channels)
        for plane, counts in zip(planes, field.read(planes), strict=True):
            packing = Packing(float(scales[plane]), float(offsets[plane]), 0, LARGEST_COUNT)
            valid &= squares.shrink(counts, packing, out, channels[plane])
        if not valid.any():
            break
    return valid
