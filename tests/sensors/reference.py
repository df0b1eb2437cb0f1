"""A MODIS granule read patch by patch with pyhdf and float64 NumPy. It shares no code with the product."""

import numpy as np
import pandas as pd
from pyhdf.SD import SD

RETRIEVALS = {
    "cot": "Cloud_Optical_Thickness",
    "ctp": "cloud_top_pressure_1km",
    "cer": "Cloud_Effective_Radius",
    "cwp": "Cloud_Water_Path",
    "ctt": "cloud_top_temperature_1km",
    "emissivity": "cloud_emissivity_1km",
}


def physical(path, name):
    sds = SD(str(path)).select(name)
    stored, attributes = np.float64(sds[:]), sds.attributes()
    low, high = attributes["valid_range"]
    stored[(stored < low) | (stored > high) | (stored == attributes["_FillValue"])] = np.nan
    return attributes.get("scale_factor", 1) * (stored - attributes.get("add_offset", 0))


def radiance(path, band):
    sds = SD(str(path)).select("EV_500_Aggr1km_RefSB" if band < 20 else "EV_1KM_Emissive")
    attributes = sds.attributes()
    place = [int(name) for name in attributes["band_names"].split(",")].index(band)
    counts = np.float64(sds[place])
    counts[counts > 32767] = np.nan
    return attributes["radiance_scales"][place] * (counts - attributes["radiance_offsets"][place])


def read(radiance_path, cloud_path, size=128, stride=128, stored_size=64, least_cloud=0.3):
    """The kept patches' pixels and rows, and the corners of the clear ones."""
    bands = [5 if "MYD" in radiance_path.name else 6, 7, 20, 28, 29, 31]
    image = np.array([radiance(radiance_path, band) for band in bands])
    fields = {short: physical(cloud_path, name) for short, name in RETRIEVALS.items()}
    mask, phase, layers = (
        SD(str(cloud_path)).select(name)[:]
        for name in ("Cloud_Mask_1km", "Cloud_Phase_Infrared_1km", "Cloud_Multi_Layer_Flag")
    )
    bits = np.unpackbits(mask[:, :, :1].view(np.uint8), axis=2, bitorder="little")
    pixels, rows, clear = [], [], []
    for top in range(0, len(mask) - size + 1, stride):
        for left in range(0, mask.shape[1] - size + 1, stride):
            square = np.s_[top : top + size, left : left + size]
            own, patch = bits[square], image[:, *square]
            if not own[..., 0].all() or own[..., 6:].any() or np.isnan(patch).any():
                continue
            cloudy = np.mean(~own[..., 1:3].any(axis=2))
            if cloudy < least_cloud:
                clear.append((top, left))
                continue
            row = {"row": top, "col": left, "cloud_fraction": cloudy}
            for short, field in fields.items():
                valid = pd.Series(field[square].ravel())
                row |= {f"{short}_mean": valid.mean(), f"{short}_std": valid.std(ddof=0)}
            del row["emissivity_std"]
            row["liquid_fraction"], row["ice_fraction"] = (np.mean(phase[square] == code) for code in (1, 2))
            row["multilayer_fraction"] = np.mean(layers[square] > 1)
            rows.append(row)
            factor = size // stored_size
            pixels.append(patch.reshape(6, stored_size, factor, stored_size, factor).mean(axis=(2, 4)))
    return np.array(pixels), pd.DataFrame(rows), clear


def centre(lat, lon, top, left, size=128):
    """The normalised mean of a patch's four central pixels, as a point on the unit sphere."""
    middle = np.s_[top + size // 2 - 1 : top + size // 2 + 1, left + size // 2 - 1 : left + size // 2 + 1]
    total = unit(lat[middle], lon[middle]).sum(axis=(0, 1))
    return total / np.linalg.norm(total)


def unit(lat, lon):
    lat, lon = np.radians(np.float64(lat)), np.radians(np.float64(lon))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def kilometres_off(columns, lat, lon, corners, size=128):
    """How far each reported position lies from the centre that the 1 km positions give."""
    expected = [centre(lat, lon, top, left, size) for top, left in corners]
    return 6371 * np.linalg.norm(unit(columns["lat"], columns["lon"]) - expected, axis=1)
