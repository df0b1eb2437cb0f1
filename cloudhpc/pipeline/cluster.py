"""patch store and run -> model"""

import logging
import os
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch

from cloudhpc.clustering.hierarchy import MOST_ROWS, cut_tree, ward
from cloudhpc.errors import InputError, require
from cloudhpc.pipeline.devices import pick_device, require_one_process
from cloudhpc.pipeline.embedder import Embedder
from cloudhpc.progress import Progress
from cloudhpc.settings import PathArg, differences, require_same
from cloudhpc.store.files import replacing
from cloudhpc.store.model import Model, digest_of
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.run import Recipe, Run

log = logging.getLogger(__name__)

MAX_PATCHES = 75_000  # AICCA clustered 74,911
ROWS_AT_A_TIME = 256


def cluster(
    store: PathArg,
    run: PathArg,
    out: PathArg,
    *,
    k: int = 42,
    feature: str | None = None,
    max_patches: int = MAX_PATCHES,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> Model:
    """Split a store's patches into k classes by Ward linkage on a run's features, and save the model.

    A store of more than `max_patches` is sampled. `feature` overrides the run's setting.
    """
    require_one_process("cluster")
    require(2 <= max_patches <= MOST_ROWS, f"max_patches must be from 2 to {MOST_ROWS:,}, not {max_patches}")
    require(seed >= 0, f"seed must not be negative, not {seed}")
    patches, target, path = PatchStore(store), pick_device(device), Path(out)
    chosen = np.sort(np.random.default_rng(seed).permutation(len(patches))[:max_patches])
    require(
        2 <= k <= len(chosen),
        f"k must be from 2 to the number of patches clustered ({len(chosen):,}), not {k}",
    )
    recipe, weights, step = _trained(Run(run), feature)
    if changed := differences(recipe.source, patches.source):
        raise InputError(store, f"was cut by other rules than the run's patches ({'; '.join(changed)})")
    for platform in np.unique(patches.platforms):
        if problem := recipe.scaling.lack(platform):
            raise InputError(store, problem)

    network = digest_of(asdict(recipe), weights)
    provenance = {
        "network": network,
        "step": step,
        "store": patches.fingerprint,
        "patches": len(chosen),
        "seed": seed,
    }
    if path.exists() and not overwrite:
        model = Model.load(path)
        require_same(path, model.provenance | {"k": len(model.centroids)}, provenance | {"k": k})
        log.info(f"{path} is already up to date")
        return model
    path.parent.mkdir(parents=True, exist_ok=True)
    require(os.access(path.parent, os.W_OK) and not path.is_dir(), f"{path}: can't be written")
    if len(chosen) < len(patches):
        log.warning(
            f"Clustering a random sample of {len(chosen):,} of the {len(patches):,} patches (--max-patches)"
        )

    embedder = Embedder(recipe, weights, target)
    features = _embed(embedder, patches, chosen)
    mean, std = _standardise(features, embedder.feature_weights)
    linkage = _tree(features, Path(run) / "trees" / f"{digest_of(provenance, {})}.npy", target)
    distinct = 1 + np.count_nonzero(linkage[:, 2])
    require(k <= distinct, f"k is {k}, but the patches have only {distinct} distinct features")
    members = cut_tree(linkage, k)
    order = _class_order(members, patches.column("ctp_mean")[chosen] if "ctp_mean" in patches else None)
    centroids = np.stack(
        [features.mean(axis=0, dtype=float, where=(members == one)[:, None]) for one in order]
    )
    model = Model(
        recipe,
        weights,
        centroids.astype(np.float32),
        mean,
        std,
        np.bincount(members)[order],
        linkage,
        provenance,
    )
    model.save(path)
    return model


def _trained(run: Run, feature: str | None) -> tuple[Recipe, dict[str, np.ndarray], int]:
    header = run.read_header()
    recipe, state = Recipe.parse(header), run.load()
    if state["step"] < header["steps"]:
        log.warning(f"{run.folder} has trained for only {state['step']:,} of its {header['steps']:,} steps")
    if feature is not None:
        recipe = replace(recipe, settings=recipe.settings | {"feature": feature})
    return recipe, {name: weight.numpy() for name, weight in state["weights"].items()}, state["step"]


def _embed(embedder: Embedder, store: PatchStore, chosen: np.ndarray) -> np.ndarray:
    pieces = np.split(chosen, range(ROWS_AT_A_TIME, len(chosen), ROWS_AT_A_TIME))
    features = np.empty((0, 0), np.float32)
    with Progress("Features", len(chosen), "patch") as progress:
        for batch in embedder.features((store.pixels[some], store.platforms[some]) for some in pieces):
            require(batch.isfinite().all(), "the network gives features that are not numbers; train it again")
            if not progress.done:
                features = np.empty((len(chosen), batch.shape[1]), np.float32)
            features[progress.done : progress.done + len(batch)] = batch.cpu().numpy()
            progress.advance(len(batch))
    return features


def _standardise(features: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """In place. Returns what was subtracted, and what it was then divided by."""
    if weights is None:
        return np.zeros(1, np.float32), np.ones(1, np.float32)
    mean, std = features.mean(axis=0, dtype=float).astype(np.float32), features.std(axis=0, dtype=float)
    # A nearly constant feature would otherwise have its rounding noise blown up.
    std = (np.maximum(std, 1e-3 * std.mean() or 1) / weights).astype(np.float32)
    features -= mean
    features /= std
    return mean, std


def _tree(features: np.ndarray, cache: Path, device: torch.device) -> np.ndarray:
    """One tree serves every k, so it is kept in the run."""
    if cache.exists():
        log.info("Reusing the tree from an earlier clustering")
        return np.load(cache)
    linkage = ward(features, device)
    if os.access(cache.parents[1], os.W_OK):  # the run may be someone else's
        cache.parent.mkdir(exist_ok=True)
        with replacing(cache) as aside, aside.open("wb") as file:
            np.save(file, linkage)
    return linkage


def _class_order(members: np.ndarray, top_pressure: np.ndarray | None) -> np.ndarray:
    """High cloud first where the top pressure is known; otherwise the largest class first."""
    sizes = np.bincount(members)
    if top_pressure is None:
        return np.argsort(-sizes, kind="stable")
    known = np.isfinite(top_pressure)
    totals, counts = (
        np.bincount(members[known], weights, len(sizes)) for weights in (top_pressure[known], None)
    )
    return np.lexsort((-sizes, np.where(counts, totals / np.maximum(counts, 1), np.inf)))
