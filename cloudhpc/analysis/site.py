"""A fixed site's path through the feature map over a day."""

import numpy as np
import pandas as pd
import xarray as xr

from cloudhpc.analysis.portraits import IMAGE, THUMBNAIL
from cloudhpc.analysis.sample import Sample
from cloudhpc.analysis.selection import date
from cloudhpc.errors import InputError, require
from cloudhpc.sensors.region import kilometres
from cloudhpc.store.patches import PatchStore

RADIUS = 100.0  # km


def visits_to(store: PatchStore, day: str, site: tuple[float, float] | None) -> np.ndarray:
    """Each scene's patch at the site, in order of time. The day is the site's own, by the sun."""
    first = date(day)
    require(first.dtype == "datetime64[D]", f"day must be a day like 2020-02-02, not {day!r}")
    patches = pd.DataFrame({name: store.column(name) for name in ("time", "lat", "lon", "granule")})
    if site:
        patches["away"] = kilometres(patches["lat"], patches["lon"], *site)
        patches = patches[patches["away"] <= RADIUS].sort_values("away")
    else:
        require("at_site" in store, f"{store.path} has no fixed crop; give --site")
        patches = patches[store.column("at_site") == 1]
    if patches.empty:
        raise InputError(store.path, f"has no patch within {RADIUS:g} km of {site}" if site else "has no fixed crop")
    days = (patches["time"] + pd.to_timedelta(patches["lon"].iloc[0] / 15, "h")).to_numpy("datetime64[D]")
    if first not in days:
        known = np.sort(days[~np.isnat(days)])
        span = f"; its days there run from {known[0]} to {known[-1]}" if len(known) else ""
        raise InputError(store.path, f"has no patch at the site on {day}{span}")
    return patches[days == first].drop_duplicates(["granule", "time"]).sort_values("time").index.to_numpy()


def site_path(sample: Sample, visits: np.ndarray) -> xr.Dataset:
    """The sample must include the visits."""
    pictures = sample.pictures.of(visits, 2 * THUMBNAIL)
    return sample.mapped().assign(visit_patch=("visit", visits), picture=(("visit", *IMAGE), pictures))
