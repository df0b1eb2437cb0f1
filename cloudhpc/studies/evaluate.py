"""Are the classes good?"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xarray as xr
from matplotlib.figure import Figure

from cloudhpc.analysis import portraits
from cloudhpc.analysis.criteria import criteria
from cloudhpc.analysis.sample import Features, Sample
from cloudhpc.analysis.sweep import sweep
from cloudhpc.arguments import public
from cloudhpc.errors import require
from cloudhpc.figures import classes, patches, scores, space
from cloudhpc.settings import PathArg
from cloudhpc.studies.outputs import Result, Study

LARGEST_K = 500


class Part(NamedTuple):
    compute: Callable[[], xr.Dataset]
    draw: Callable[[xr.Dataset], Figure]
    possible: Callable[[], Any] = lambda: True
    needs: str = ""
    settings: dict[str, Any] = {}  # noqa: RUF012


@public
def evaluate(
    store: PathArg,
    model: PathArg,
    out: PathArg,
    *,
    only: Sequence[str] = (),
    k_range: tuple[int, int] | None = None,
    on: str = "features",
    other: PathArg | None = None,
    features: PathArg | None = None,
    max_patches: int = 20_000,
    seed: int = 0,
    channel: int | None = None,
    figure_format: str = "png",
    device: str | None = None,
    overwrite: bool = False,
) -> dict[str, Result]:
    """Judge a model on a store's patches, and put each part's data and figure in the folder `out`.

    The parts are k, criteria, map, compare, attention, gallery, dendrogram, isccp and domain: by default, all that
    the inputs allow. The sweep over `k_range` is `on` the "features" or the "map". `other` is the model to compare.
    """
    require(on in ("features", "map"), f"on must be features or map, not {on!r}")
    source = Features(store, model, features, device)
    sample = Sample(source, max_patches, seed, channel)
    rival = Sample(Features(store, other, None, device), max_patches, seed, channel) if other else sample
    low, high = k_range or (2, min(max(20, source.k * 3 // 2), len(sample) - 1, LARGEST_K))
    require(2 <= low <= high - 2 <= LARGEST_K - 2, f"the range of k must have three values, from 2 to {LARGEST_K}")
    require(high < len(sample), f"the largest k ({high}) must be below the number of patches ({len(sample):,})")

    def choose_k() -> xr.Dataset:
        x = sample.features if on == "features" else torch.from_numpy(sample.map)
        found = sweep(x, range(low, high + 1), source.model.provenance["algorithm"])
        return found.assign_attrs(space="t-SNE map" if on == "map" else on)

    def known(column: str) -> Callable[[], Any]:
        return lambda: column in source.store and np.isfinite(source.store.column(column)[sample.indices]).any()

    paths = [Path(one).absolute() for one in (model, other or model)]
    names = [os.path.relpath(path.with_suffix(""), os.path.commonpath([one.parent for one in paths])) for path in paths]
    pictured = {"channel": channel}
    parts = {
        "k": Part(choose_k, scores.sweep, settings={"k_range": [low, high], "on": on}),
        "criteria": Part(lambda: criteria(sample), scores.criteria),
        "map": Part(lambda: portraits.feature_map(sample), space.feature_map, settings=pictured),
        "compare": Part(
            lambda: portraits.comparison(sample, rival, names),
            space.comparison,
            lambda: other,
            "--other MODEL",
            {"other": rival.source.model.digest},
        ),
        "attention": Part(
            lambda: portraits.attention(sample),
            patches.attention,
            lambda: portraits.transformer_of(sample),
            "a vision transformer with a class token",
            pictured,
        ),
        "gallery": Part(lambda: portraits.gallery(sample), patches.gallery, settings=pictured),
        "dendrogram": Part(lambda: portraits.tree(source.model), classes.dendrogram),
        "isccp": Part(lambda: portraits.properties(sample), classes.isccp, known("ctp_mean"), "cloud top pressures"),
        "domain": Part(lambda: portraits.domain(sample), patches.domain, known("lat"), "positions", pictured),
    }
    only = [only] if isinstance(only, str) else only
    for name in only:
        require(name in parts, f"there is no part {name!r}; the parts are {', '.join(parts)}")
        require(parts[name].possible(), f"{name} needs {parts[name].needs}")
    studies = {
        name: Study(
            "evaluate", source.files[:2], {"max_patches": max_patches, "seed": seed, **part.settings}, overwrite
        )
        for name, part in parts.items()
        if (name in only if only else part.possible())
    }
    files = {name: (Path(out, f"{name}.nc"), Path(out, f"{name}.{figure_format}")) for name in studies}
    for name, study in studies.items():
        study.is_due(files[name][0])
    return {
        name: study.result(files[name][0], study.saving(parts[name].compute), parts[name].draw, files[name][1])
        for name, study in studies.items()
    }
