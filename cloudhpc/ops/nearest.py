"""nearest_centroid: the class of each row, and how far away it is."""

from typing import Any, Literal

import torch

from cloudhpc import _native
from cloudhpc.ops.dispatch import as_tensor, capsules, has_kernels, like, stream_of, working_dtype

Metric = Literal["euclidean", "cosine"]
Nearest = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def nearest_centroid(x: Any, centroids: Any, metric: Metric = "euclidean") -> tuple[Any, Any]:
    """For x (rows, dims) and centroids (k, dims), each row's nearest index (from 0) and its distance.

    The distance is |x - c|, or 1 - cos(x, c). The lower index wins a tie. A row that has no distance
    (NaN, infinity, or all zeros under "cosine") gets index -1 and distance NaN.
    The results are the same kind of array as x (NumPy, torch or CuPy), on its device.
    """
    index, distance, _ = two_nearest(as_tensor(x), as_tensor(centroids), metric)
    return like(index, x), like(distance, x)


def two_nearest(x: torch.Tensor, centroids: torch.Tensor, metric: Metric = "euclidean") -> Nearest:
    """nearest_centroid's results, and the distance to the second nearest (infinite if k is 1)."""
    if metric not in ("euclidean", "cosine"):
        raise ValueError(f"metric must be 'euclidean' or 'cosine', not {metric!r}")
    if x.ndim != 2 or centroids.ndim != 2 or x.shape[1] != centroids.shape[1] or not centroids.numel():
        shapes = f"{tuple(x.shape)} and {tuple(centroids.shape)}"
        raise ValueError(f"x must be (rows, dims) and centroids (k, dims), with k and dims above 0; got {shapes}")
    dtype = working_dtype(x, centroids)
    x, centroids = x.to(dtype).contiguous(), centroids.to(dtype).contiguous()
    if metric == "cosine":
        centroids = _unit(centroids)
    # Checking on a GPU would stall its stream. There, a broken centroid is never chosen.
    if centroids.is_cpu and not torch.stack(centroids.aminmax()).isfinite().all():
        raise ValueError("the centroids must be finite, and not all zeros under the cosine metric")
    centroids = centroids.to(x.device)
    if not len(x) or not has_kernels(x.device):
        return definition(x, centroids, metric)
    results = x.new_empty(len(x), dtype=torch.int64), x.new_empty(len(x)), x.new_empty(len(x))
    index, distance, runner_up = capsules(*results)
    rows, classes = capsules(x, centroids)
    _native.nearest_centroid(rows, classes, metric == "cosine", index, distance, runner_up, stream_of(x))
    return results


def definition(x: torch.Tensor, centroids: torch.Tensor, metric: Metric = "euclidean") -> Nearest:
    if metric == "cosine":
        x, centroids = _unit(x), _unit(centroids)
    distances = torch.cdist(x, centroids, compute_mode="donot_use_mm_for_euclid_dist")
    if metric == "cosine":
        distances = distances.square() / 2
    distances = torch.nn.functional.pad(distances.nan_to_num(torch.inf, torch.inf), (0, 1), value=torch.inf)
    ranked, order = distances.sort(dim=1, stable=True)
    lost = ranked[:, 0].isinf()
    ranked = ranked.masked_fill(lost[:, None], torch.nan)
    return order[:, 0].masked_fill(lost, -1), ranked[:, 0], ranked[:, 1]


def _unit(vectors: torch.Tensor) -> torch.Tensor:
    return vectors / torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
