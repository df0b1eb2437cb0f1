"""k-means on the nearest_centroid kernel, plain or spherical. It labels every row and leaves no class empty."""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from cloudhpc.ops.dispatch import as_tensor
from cloudhpc.ops.nearest import two_nearest
from cloudhpc.parallel.team import Team

SEEDING_ROWS = 4096
VALUES_AT_A_TIME = 2**22


class Classes(NamedTuple):
    centroids: Tensor
    labels: Tensor
    cost: float  # the sum of squared distances


def kmeans(
    x: Any,
    k: int,
    *,
    spherical: bool = False,
    start: Tensor | None = None,
    fresh_starts: int = 10,
    rounds: int = 100,
    seed: int = 0,
    team: Team | None = None,
) -> Classes:
    """The best of Lloyd's iteration from `start` and from `fresh_starts` k-means++ seedings.

    x is (rows, dims), of unit length if `spherical`. Every rank of a team holds all of it, works on its
    own part, and gets the same result.
    """
    x = as_tensor(x)
    if x.ndim != 2 or not 1 <= k <= len(x):
        raise ValueError(f"x must be (rows, dims) with at least k = {k} rows; got {tuple(x.shape)}")
    team = team or Team()
    seeds = team.lead(lambda: _seeds(x, k, fresh_starts, seed))
    starts = ([] if start is None else [start.to(x)]) + [x[torch.from_numpy(rows).to(x.device)] for rows in seeds]
    with torch.autocast(x.device.type, enabled=False):
        return min((_lloyd(x, one, spherical, rounds, team) for one in starts), key=lambda classes: classes.cost)


def renumbered(classes: Classes, like: Tensor) -> Classes:
    """With the numbering that agrees best with the labels `like`."""
    from scipy.optimize import linear_sum_assignment

    k = len(classes.centroids)
    overlap = torch.bincount(like * k + classes.labels, minlength=k * k).view(k, k)
    order = torch.from_numpy(linear_sum_assignment(overlap.cpu().numpy(), maximize=True)[1]).to(like.device)
    return Classes(classes.centroids[order], order.argsort()[classes.labels], classes.cost)


def _seeds(x: Tensor, k: int, count: int, seed: int) -> list[np.ndarray]:
    from sklearn.cluster import kmeans_plusplus

    random = np.random.default_rng(seed)
    rows = random.permutation(len(x))[: max(SEEDING_ROWS, k)]
    sample = x[torch.from_numpy(rows).to(x.device)].cpu().numpy()
    sample = sample - sample.mean(axis=0)  # its distances come from products
    return [rows[kmeans_plusplus(sample, k, random_state=number)[1]] for number in random.integers(2**32, size=count)]


def _lloyd(x: Tensor, centroids: Tensor, spherical: bool, rounds: int, team: Team) -> Classes:
    labels, distances = _assign(x, centroids, team)
    own, step = team.part(len(x)), max(1, VALUES_AT_A_TIME // x.shape[1])
    for _ in range(rounds):
        # In float64, so that the sums don't depend on how the rows are divided.
        sums = torch.zeros_like(centroids, dtype=torch.float64)
        for rows, classes in zip(x[own].split(step), labels[own].split(step), strict=True):
            sums.index_add_(0, classes, rows.double())
        team.sum(sums)
        centroids = (F.normalize(sums, dim=1) if spherical else sums / labels.bincount()[:, None]).to(x.dtype)
        before, (labels, distances) = labels, _assign(x, centroids, team)
        if torch.equal(labels, before):
            break
    return Classes(centroids, labels, distances.double().square().sum().item())


def _assign(x: Tensor, centroids: Tensor, team: Team) -> tuple[Tensor, Tensor]:
    """Between unit vectors, the nearest by distance is the nearest by angle."""
    own, labels, distances = team.part(len(x)), x.new_zeros(len(x), dtype=torch.int64), x.new_zeros(len(x))
    labels[own], distances[own], _ = two_nearest(x[own], centroids)
    team.sum(labels)
    team.sum(distances)
    if labels.min() < 0:
        raise ValueError("x must be finite")
    # An empty class takes the worst-served row of a class that can spare one.
    for empty in (labels.bincount(minlength=len(centroids)) == 0).nonzero().flatten().tolist():
        spare = labels.bincount()[labels] > 1
        labels[torch.where(spare, distances, -1).argmax()] = empty
    return labels, distances
