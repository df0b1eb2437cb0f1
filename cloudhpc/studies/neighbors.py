"""Which patches are most like these?"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from cloudhpc.analysis import neighbors as search
from cloudhpc.analysis.durations import seconds_of
from cloudhpc.analysis.human_labels import labelled_patches
from cloudhpc.analysis.pictures import Pictures
from cloudhpc.analysis.sample import Features
from cloudhpc.arguments import public
from cloudhpc.errors import require
from cloudhpc.figures import neighbours
from cloudhpc.sensors.listing import Inputs, files_of
from cloudhpc.settings import PathArg
from cloudhpc.studies.outputs import Result, Study


@public
def neighbors(
    store: PathArg,
    model: PathArg,
    out: PathArg,
    *,
    patch: int | Sequence[int] = (),
    scene: Inputs = (),
    labels: PathArg | None = None,
    count: int = 30,
    apart: str = "0s",
    within: str = "15min",
    min_agreement: float = 0,
    time_format: str | None = None,
    features: PathArg | None = None,
    channel: int | None = None,
    device: str | None = None,
    figure: PathArg | None = None,
    overwrite: bool = False,
) -> Result:
    """The `count` patches of a store nearest to each of: some of its own, a `scene`'s, or those with human `labels`.

    Neighbours must be at least `apart` in time. A label applies to patches `within` that long of it.
    """
    numbers = np.atleast_1d(patch)
    require(numbers.dtype.kind == "i" or not len(numbers), f"patch must be numbers of the store's patches, not {patch}")
    require(bool(len(numbers)) + bool(scene) + bool(labels) == 1, "give one of --patch, --scene and --labels")
    require(1 <= count <= search.MOST_NEIGHBOURS, f"count must be from 1 to {search.MOST_NEIGHBOURS:,}, not {count}")
    source, separation = Features(store, model, features, device), seconds_of(apart)
    pictures, reach = Pictures(source.store, channel), np.timedelta64(seconds_of(within), "s")

    def compute() -> xr.Dataset:
        table = pd.DataFrame({"patch": numbers})
        if labels:
            table = labelled_patches(Path(labels), source.store, reach, time_format)
            table = table[table["agreement"] >= min_agreement].reset_index(drop=True)
            require(len(table), f"no label of {labels} has an agreement of {min_agreement:g}")
        if scene:
            queries = search.from_scene(source, pictures, scene, Path(out))
        else:
            queries = search.from_store(source, pictures, table)
        return search.find_neighbours(source, pictures, queries, count, separation)

    settings = {"patch": numbers.tolist(), "count": count, "apart": apart, "within": within, "channel": channel}
    settings |= {"min_agreement": min_agreement, "time_format": time_format}
    asked = scene or labels
    study = Study("neighbors", [*source.files[:2], *(files_of(asked) if asked else ())], settings, overwrite)
    return study.result(out, study.saving(compute), neighbours.neighbours, figure)
