"""How many classes: three scores over a range of k, and where they agree."""

import numpy as np
import xarray as xr
from torch import Tensor

from cloudhpc.clustering import cut_tree, kmeans, ward
from cloudhpc.clustering.hierarchy import class_means
from cloudhpc.clustering.scores import Scores, scores
from cloudhpc.errors import require

DISTINCT = 0.5  # a silhouette above this shows separate groups
CLASSES_AT_A_TIME = 1000


def partitions(x: Tensor, ks: range, algorithm: str) -> np.ndarray:
    """(k, rows). One tree serves every k. For a k-means model, its cuts are where Lloyd's iteration starts."""
    linkage = ward(x)
    cuts = [cut_tree(linkage, k) for k in ks]
    if algorithm != "ward":
        starts = (class_means(x, cut) for cut in cuts)
        cuts = [kmeans(x, len(start), start=start, fresh_starts=0).labels.cpu().numpy() for start in starts]
    return np.stack(cuts)


def sweep(x: Tensor, ks: range, algorithm: str) -> xr.Dataset:
    require(ks[-1] < len(x), f"the largest k ({ks[-1]}) must be below the number of patches ({len(x):,})")
    labellings = partitions(x, ks, algorithm)
    # The cuts of one tree share their memory, and unrelated classes don't.
    groups = 1 if algorithm == "ward" else -(-sum(ks) // CLASSES_AT_A_TIME)
    found = Scores(*np.hstack([scores(x, some) for some in np.array_split(labellings, groups)]))
    # The elbow is where distortion lies furthest under the chord between its ends.
    elbow = np.linspace(1, 0, len(ks)) - _stretched(found.distortion)
    curves = {"distortion": elbow, "silhouette": found.silhouette, "calinski_harabasz": found.calinski_harabasz}
    # On a continuum, two of the scores only fall as k grows, and would always choose the least.
    distinct = found.silhouette.max() > DISTINCT
    voters = [curve for curve in curves.values() if distinct or 0 < curve.argmax() < len(ks) - 1] or [elbow]
    agreement = np.mean([_stretched(curve) for curve in voters], axis=0)
    variables = {name: ("k", getattr(found, name), {"best_k": ks[curve.argmax()]}) for name, curve in curves.items()}
    attributes = {"recommended_k": ks[agreement.argmax()], "algorithm": algorithm, "patches": len(x)}
    return xr.Dataset(variables | {"agreement": ("k", agreement)}, {"k": list(ks)}, attributes)


def _stretched(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)
