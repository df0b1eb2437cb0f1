"""patch store and run -> model"""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cloudhpc.arguments import public
from cloudhpc.clustering.hierarchy import MOST_ROWS, class_means, cut_tree, ward
from cloudhpc.clustering.lloyd import kmeans
from cloudhpc.errors import CloudhpcError, require
from cloudhpc.parallel.devices import pick_device
from cloudhpc.parallel.launcher import require_one_process
from cloudhpc.pipeline.embedder import Embedder, method_of, require_suitable
from cloudhpc.pipeline.trained import Trained
from cloudhpc.settings import PathArg, require_same
from cloudhpc.store.files import claiming, replacing
from cloudhpc.store.model import Model, digest_of
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.run import Run

log = logging.getLogger(__name__)

MAX_PATCHES = 75_000  # AICCA clustered 74,911
ALGORITHMS = ("ward", "kmeans", "prototypes")


@public
def cluster(
    store: PathArg,
    run: PathArg,
    out: PathArg,
    *,
    k: int | None = None,
    algorithm: str | None = None,
    feature: str | None = None,
    max_patches: int = MAX_PATCHES,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
) -> Model:
    """Split a store's patches into k classes by a run's features, and save the model.

    By default k is the method's published one, and the algorithm is "prototypes" for a run that learned
    k of them and otherwise "ward". A store of more than `max_patches` is sampled.
    """
    require_one_process("cluster")
    require(isinstance(k, int | None), f"k must be a whole number, not {k!r}")
    require(2 <= max_patches <= MOST_ROWS, f"max_patches must be from 2 to {MOST_ROWS:,}, not {max_patches}")
    patches, target, path = PatchStore(store), pick_device(device), Path(out)
    trained = Trained.load(Run(run), feature)
    require_suitable(patches, trained.recipe)
    k, algorithm = _resolved(trained, k, algorithm)
    chosen = patches.sample(max_patches, seed)
    require(2 <= k <= len(chosen), f"k must be from 2 to the number of patches clustered ({len(chosen):,}), not {k}")

    provenance = {"network": trained.digest, "step": trained.step, "store": patches.fingerprint}
    provenance |= {"patches": len(chosen), "seed": seed, "algorithm": algorithm}
    if path.exists() and not overwrite:
        model = Model.load(path)
        require_same(path, model.provenance | {"k": len(model.centroids)}, provenance | {"k": k})
        log.info(f"{path} is already up to date")
        return model
    if len(chosen) < len(patches):
        log.warning(f"Clustering a random sample of {len(chosen):,} of the {len(patches):,} patches (--max-patches)")
    with claiming(path, apart_from=[store]):
        model = _fit(trained, patches, chosen, k, provenance, Path(run) / "trees", target)
        model.save(path)
    return model


def _fit(
    trained: Trained,
    patches: PatchStore,
    chosen: np.ndarray,
    k: int,
    provenance: dict[str, Any],
    trees: Path,
    target: torch.device,
) -> Model:
    algorithm, seed = provenance["algorithm"], provenance["seed"]
    embedder = Embedder(trained.recipe, trained.weights, target)
    features = _features(embedder, patches, chosen)
    mean, scale = _standardise(features, embedder.encoder.weights)
    if algorithm == "ward":
        linkage = _tree(features, trees / f"{digest_of(provenance, {})}.npy", target)
        members = cut_tree(linkage, k)
        centroids = class_means(torch.from_numpy(features), members).numpy()
    else:
        # Prototypes were fitted to views, during training. From them, k-means fits the whole patches.
        start = trained.prototypes if algorithm == "prototypes" else None
        x, spherical, tries = torch.from_numpy(features).to(target), embedder.encoder.unit_length, 10 * (start is None)
        found = kmeans(x, k, spherical=spherical, start=start, fresh_starts=tries, seed=seed)
        linkage, members, centroids = (np.empty((0, 4)), found.labels.cpu().numpy(), found.centroids.cpu().numpy())
    centroids = centroids.astype(np.float32)
    distinct = len(np.unique(centroids, axis=0))
    require(distinct == k, f"k is {k}, but the patches have only {distinct} distinct features")
    pressure = patches.column("ctp_mean")[chosen] if "ctp_mean" in patches else None
    order = np.arange(k) if algorithm == "prototypes" else _class_order(members, pressure)
    sizes = np.bincount(members)[order]
    return Model(trained.recipe, trained.weights, centroids[order], mean, scale, sizes, linkage, provenance)


def _resolved(trained: Trained, k: int | None, algorithm: str | None) -> tuple[int, str]:
    learned = None if trained.prototypes is None else len(trained.prototypes)
    k = (learned or method_of(trained.recipe).default_k) if k is None else k
    algorithm = algorithm or ("prototypes" if k == learned else "ward")
    require(algorithm in ALGORITHMS, f"algorithm must be one of {', '.join(ALGORITHMS)}, not {algorithm!r}")
    require(algorithm != "prototypes" or k == learned, f"the run has {learned or 'no'} prototypes, and k is {k}")
    return k, algorithm


def _features(embedder: Embedder, store: PatchStore, chosen: np.ndarray) -> np.ndarray:
    features = np.empty((0, 0), np.float32)
    for place, batch in embedder.of_store(store, chosen):
        if not place.start:
            features = np.empty((len(chosen), batch.shape[1]), np.float32)
        features[place] = batch.cpu().numpy()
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
    # The run may be someone else's, or a job for another k may be saving the same tree.
    with suppress(CloudhpcError), claiming(cache), replacing(cache) as aside, aside.open("wb") as file:
        np.save(file, linkage)
    return linkage


def _class_order(members: np.ndarray, top_pressure: np.ndarray | None) -> np.ndarray:
    """High cloud first where the top pressure is known; otherwise the largest class first."""
    sizes = np.bincount(members)
    if top_pressure is None:
        return np.argsort(-sizes, kind="stable")
    known = np.isfinite(top_pressure)
    totals, counts = (np.bincount(members[known], weights, len(sizes)) for weights in (top_pressure[known], None))
    return np.lexsort((-sizes, np.where(counts, totals / np.maximum(counts, 1), np.inf)))
