"""AICCA's five criteria for a clustering, each beside what shuffled labels give."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
import xarray as xr
from scipy.stats import rankdata
from sklearn.metrics import adjusted_mutual_info_score, adjusted_rand_score
from torch import Tensor

from cloudhpc.analysis.properties import PROPERTIES
from cloudhpc.analysis.sample import Sample
from cloudhpc.analysis.sweep import partitions
from cloudhpc.clustering.hierarchy import class_means
from cloudhpc.clustering.scores import scores
from cloudhpc.ops.nearest import two_nearest
from cloudhpc.progress import Progress

PHYSICAL = ("cot_mean", "ctp_mean", "cer_mean", "cwp_mean")
SHUFFLES = 10
MOST_DISTURBED = 1000  # patches that go through the network again
SMOOTHING = 8  # the window is this fraction of a patch's side
SUBSETS, HOLDOUT = 5, 0.2


class Finding(NamedTuple):
    criterion: str
    measure: str
    value: float
    chance: float
    better: str = "higher"


def criteria(sample: Sample) -> xr.Dataset:
    random = np.random.default_rng(sample.seed)
    tests = (_physical, _spatial, _separable, _invariant, _stable)
    findings = pd.DataFrame([finding for test in tests for finding in test(sample, random)])
    columns = {name: ("test", findings[name].to_numpy()) for name in Finding._fields}
    return xr.Dataset(columns, attrs={"patches": len(sample), "classes": sample.source.k})


def _scored(score: Callable, labels: np.ndarray, other: np.ndarray, random: np.random.Generator) -> tuple[float, float]:
    return score(labels, other), np.mean([score(random.permutation(labels), other) for _ in range(SHUFFLES)])


def _physical(sample: Sample, random: np.random.Generator) -> Iterator[Finding]:
    def explained(labels: np.ndarray, ranks: np.ndarray) -> float:
        """Kruskal and Wallis's H over n - 1."""
        return np.sum(np.bincount(labels, ranks) ** 2 / np.maximum(np.bincount(labels), 1)) / np.sum(ranks**2)

    for name in filter(sample.source.store.__contains__, PHYSICAL):
        values = sample.source.store.column(name)[sample.indices]
        known = np.isfinite(values)
        if len(np.unique(values[known])) > 1:
            ranks = rankdata(values[known]) - (known.sum() + 1) / 2
            measure = f"{PROPERTIES[name][0]}: rank variance explained"
            yield Finding("physically reasonable", measure, *_scored(explained, sample.labels[known], ranks, random))


def _spatial(sample: Sample, random: np.random.Generator) -> Iterator[Finding]:
    def smoothed(patch: Tensor) -> Tensor:
        reach = max(1, patch.shape[-1] // SMOOTHING // 2)
        down = F.avg_pool2d(patch, (2 * reach + 1, 1), 1, (reach, 0), count_include_pad=False)
        return F.avg_pool2d(down, (1, 2 * reach + 1), 1, (0, reach), count_include_pad=False)

    def scrambled(patch: Tensor) -> Tensor:
        return patch.flatten(2)[:, :, torch.from_numpy(random.permutation(patch[0, 0].numel()))].view_as(patch)

    for change in (smoothed, scrambled):
        found = _scored(adjusted_mutual_info_score, *_disturbed(sample, change, random), random)
        yield Finding("spatial", f"AMI with {change.__name__} patches", *found, better="lower")


def _separable(sample: Sample, random: np.random.Generator) -> Iterator[Finding]:
    if len(np.unique(sample.labels)) > 1:
        labellings = [sample.labels, random.permutation(sample.labels)]
        for space, x in (("features", sample.features), ("t-SNE map", sample.map)):
            yield Finding("separable", f"silhouette on the {space}", *scores(x, labellings).silhouette)


def _invariant(sample: Sample, random: np.random.Generator) -> Iterator[Finding]:
    def rotated(patch: Tensor) -> Tensor:
        """Bicubic, so that turning isn't also smoothing."""
        angle = random.uniform(0, 2 * np.pi)
        turn = patch.new_tensor([[[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0]]])
        grid = F.affine_grid(turn, list(patch.shape), align_corners=False)
        return F.grid_sample(patch, grid, "bicubic", "reflection", align_corners=False)

    found = _scored(lambda a, b: np.mean(a == b), *_disturbed(sample, rotated, random), random)
    yield Finding("rotation-invariant", "labels kept at a random angle", *found)


def _stable(sample: Sample, random: np.random.Generator) -> Iterator[Finding]:
    model = sample.source.model
    holdout, pool = torch.from_numpy(random.permutation(len(sample))).tensor_split([round(HOLDOUT * len(sample))])
    k, labellings = len(model.centroids), []
    if len(pool) // 2 < k:
        return
    for _ in range(SUBSETS):
        x = sample.features[pool[torch.from_numpy(random.permutation(len(pool))[: len(pool) // 2])]]
        centroids = class_means(x, partitions(x, range(k, k + 1), model.provenance["algorithm"])[0])
        labellings.append(two_nearest(sample.features[holdout], centroids)[0].cpu().numpy())
    pairs = [_scored(adjusted_rand_score, *pair, random) for pair in itertools.combinations(labellings, 2)]
    yield Finding("stable", "ARI between clusterings of random halves", *np.mean(pairs, axis=0))


def _disturbed(
    sample: Sample, change: Callable[[Tensor], Tensor], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Some patches' labels, before and after the change."""
    store, some = sample.source.store, np.sort(random.permutation(len(sample))[:MOST_DISTURBED])

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        with Progress(f"Labelling {change.__name__} patches", len(some), "patch") as progress:
            for index in sample.indices[some, None]:
                yield change(torch.from_numpy(store.read(index))).numpy(), store.platforms[index]
                progress.advance()

    return sample.labels[some], sample.source.classify(sample.source.of_pixels(pieces()))["label"]
