"""Which patches people have labelled, and how many of them agreed. A label counts where it covers a patch's centre."""

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from cloudhpc.errors import InputError, missing_extra, require
from cloudhpc.sensors.gridded import open_gridded
from cloudhpc.sensors.region import kilometres
from cloudhpc.sensors.tables import Block, Table
from cloudhpc.store.netcdf import SUFFIXES
from cloudhpc.store.patches import PatchStore

RADIUS = 100.0  # km, from a point to the centre of its patch
BOX, POINT, PIXELS = ("lon0", "lat0", "lon1", "lat1"), ("lat", "lon"), ("x0", "y0", "x1", "y1")
HEADINGS = {
    "pattern": ["label", "tool_label", "pattern"],
    "time": ["time", "timestamp", "datetime", "date"],
    "file": ["file", "granule"],
    "person": ["labeller", "labeler", "user_name", "user_id", "user"],
    "agreement": ["agreement"],
    "lat": ["lat", "latitude"],
    "lon": ["lon", "longitude"],
    **{name: [name] for name in BOX + PIXELS},
}
NO_LABELS = pd.DataFrame({"patch": np.empty(0, int), "pattern": np.empty(0, str), "agreement": [], "gap": []})
MASK_AXES = {"date", "longitude", "latitude", "pattern"}


def labelled_patches(path: Path, store: PatchStore, within: np.timedelta64, time_format: str | None) -> pd.DataFrame:
    """A row for each `patch` and `pattern`, with its `agreement`. `within` is how far times may differ."""
    if not path.exists():
        raise InputError(path, "no such file or folder")
    patches = pd.DataFrame({name: store.column(name) for name in ("time", "lat", "lon", "granule", "row", "col")})
    if path.is_dir() or path.suffix in SUFFIXES:
        found = _from_masks(path, patches, within)
    else:
        centres = patches[["col", "row"]] + store.source["rules"]["size"] / 2
        found = _from_table(_read(path, time_format), patches.assign(x=centres["col"], y=centres["row"]), within)
    nearest = found["gap"] == found.groupby("patch")["gap"].transform("min")
    found = found[nearest & (found["agreement"] > 0)].groupby(["patch", "pattern"], as_index=False)["agreement"].mean()
    if found.empty:
        span = f"{patches['time'].min()} to {patches['time'].max()}" if patches["time"].notna().any() else "no time"
        raise InputError(path, f"labels no patch of {store.path}, whose patches are from {span}")
    return found


def _scenes(times: np.ndarray, patches: pd.DataFrame, within: np.timedelta64) -> Iterator[pd.DataFrame]:
    """The patches at each of the `times`, with the `gap` to it. Bare dates last all day."""
    patches = patches.dropna(subset="time").sort_values("time")
    daily = (times == times.astype("datetime64[D]")).all()
    seen = patches["time"].to_numpy().astype("datetime64[D]" if daily else "datetime64[ms]").astype("datetime64[ms]")
    for time in times.astype(seen.dtype):
        own = slice(
            seen.searchsorted(time - within * (not daily)), seen.searchsorted(time + within * (not daily), "right")
        )
        yield patches.iloc[own].assign(gap=np.abs(seen[own] - time).astype(float))


def _from_masks(path: Path, patches: pd.DataFrame, within: np.timedelta64) -> pd.DataFrame:
    require(not path.is_dir() or find_spec("zarr"), missing_extra("reading Zarr", "zarr"))
    try:
        masks = open_gridded(path, **({"engine": "zarr", "consolidated": False} if path.is_dir() else {}))["freq"]
    except (OSError, ValueError, KeyError) as error:
        raise InputError(path, f"can't be read as C3ONTEXT's masks, with the variable freq: {error}") from None
    if set(masks.dims) != MASK_AXES or masks["date"].dtype.kind != "M":
        raise InputError(path, f"freq has the axes {masks.dims}, not date, longitude, latitude and pattern")
    names = masks["pattern"].values.astype(str)
    west = masks["longitude"].min().item()
    patches = patches.assign(latitude=patches["lat"], longitude=west + (patches["lon"] - west) % 360)
    for axis in ("latitude", "longitude"):
        patches = patches[patches[axis].between(masks[axis].min().item(), masks[axis].max().item())]
    found = [NO_LABELS]
    for date, own in enumerate(_scenes(masks["date"].values, patches, within)):
        if own.empty:
            continue
        points = {axis: xr.DataArray(own[axis].to_numpy(), dims="patch") for axis in ("latitude", "longitude")}
        values = masks.isel(date=date).sel(points, method="nearest").transpose("patch", "pattern").values
        if (values > 1.001).any():
            raise InputError(path, f"freq reaches {np.nanmax(values):g}, and must be a fraction from 0 to 1")
        columns = {"patch": own.index.repeat(len(names)), "pattern": np.tile(names, len(own))}
        found.append(pd.DataFrame(columns | {"agreement": values.ravel(), "gap": own["gap"].values.repeat(len(names))}))
    together = pd.concat(found, ignore_index=True)
    return together[together["pattern"] != "Unclassified"]


def _read(path: Path, time_format: str | None) -> pd.DataFrame:
    table = Table(path, HEADINGS, ["pattern"])
    for place in ((*BOX, "time"), (*POINT, "time"), (*PIXELS, "file")):
        if table.places.keys() >= set(place):
            break
    else:
        forms = "time, lon0, lat0, lon1 and lat1; or time, lat and lon; or file, x0, y0, x1 and y1"
        raise InputError(path, f"must have, beside its label, the columns {forms}")
    keys = ["pattern", *place, *table.places.keys() & {"person", "agreement"}]

    def rows_of(block: Block) -> pd.DataFrame:
        texts = {key: block.text(key).to_pandas() for key in {"pattern", "file", "person"}.intersection(keys)}
        times = {"time": block.times("time", time_format)} if "time" in keys else {}
        rows = pd.DataFrame(texts | times | {key: block.numbers(key) for key in keys if key not in texts | times})
        for key in (*place, *{"agreement"}.intersection(keys)):
            block.refuse(key, (rows["pattern"].notna() & rows[key].isna()).to_numpy(), "filled in")
        for key in {"lat", "lat0", "lat1"}.intersection(keys):
            block.refuse(key, (rows[key].abs() > 90).to_numpy(), "a latitude")
        for key in {"lon", "lon0", "lon1"}.intersection(keys):
            block.refuse(key, (rows[key].abs() > 360).to_numpy(), "a longitude")
        if "agreement" in keys:
            block.refuse("agreement", ((rows["agreement"] < 0) | (rows["agreement"] > 1)).to_numpy(), "from 0 to 1")
        return rows

    blocks = [rows_of(block) for block in table.blocks()]
    if not any(rows["pattern"].notna().any() for rows in blocks):
        raise InputError(path, "has no labelled rows")
    marks = pd.concat(blocks, ignore_index=True)
    # "sugar" and "Sugar." are one pattern, under its first spelling.
    spelling = marks["pattern"].str.normalize("NFKC").str.casefold().str.rstrip(".")
    return marks.assign(pattern=marks.groupby(spelling)["pattern"].transform("first"))


def _from_table(marks: pd.DataFrame, patches: pd.DataFrame, within: np.timedelta64) -> pd.DataFrame:
    """A row with no label still shows that its person looked at the scene."""
    found = [NO_LABELS]
    if "file" in marks:
        scenes = marks.groupby(marks["file"].str.replace(r".*[/\\]", "", regex=True))
        places = patches.groupby("granule").indices
        nearby = (patches.iloc[places.get(name, [])].assign(gap=0.0) for name, _ in scenes)
    else:
        scenes = marks.groupby("time")
        nearby = _scenes(np.unique(marks["time"].dropna()), patches, within)  # type: ignore[assignment]
    for (_, own), near in zip(scenes, nearby, strict=True):
        if len(near):
            drawn = own.dropna(subset="pattern")
            mark, patch = np.nonzero(_covered(drawn, near))
            shares = _agreement(drawn.iloc[mark].assign(patch=near.index[patch]), own)
            found.append(shares.rename("agreement").reset_index().join(near["gap"], on="patch"))
    return pd.concat(found, ignore_index=True)


def _covered(marks: pd.DataFrame, patches: pd.DataFrame) -> np.ndarray:
    """(mark, patch)"""
    mark, lat, lon = {key: marks[key].to_numpy()[:, None] for key in marks}, *(patches[key].to_numpy() for key in POINT)

    def between(values: np.ndarray, name: str) -> np.ndarray:
        ends = mark[f"{name}0"], mark[f"{name}1"]
        return (np.minimum(*ends) <= values) & (values <= np.maximum(*ends))

    if "file" in mark:
        return between(patches["x"].to_numpy(), "x") & between(patches["y"].to_numpy(), "y")
    if "lat0" in mark:
        # Corners come in either order, so a box goes the short way round.
        span = (mark["lon1"] - mark["lon0"] + 180) % 360 - 180
        return between(lat, "lat") & ((lon - mark["lon0"] - np.minimum(span, 0)) % 360 <= np.abs(span))
    away = np.nan_to_num(kilometres(lat, lon, mark["lat"], mark["lon"]), nan=np.inf)
    return (away <= RADIUS) & (away == away.min(axis=1, keepdims=True))


def _agreement(hits: pd.DataFrame, scene: pd.DataFrame) -> pd.Series:
    """As given; or the share of the scene's people; or else the share of the marks on the patch."""
    alike = hits.groupby(["patch", "pattern"])
    if "agreement" in hits:
        return alike["agreement"].max()
    if "person" in hits:
        return alike["person"].nunique(dropna=False) / scene["person"].nunique(dropna=False)
    return alike.size() / alike.size().groupby("patch").transform("sum")
