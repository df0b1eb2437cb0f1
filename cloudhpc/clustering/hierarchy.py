"""Ward's tree: matrix products bound every distance, and a native chain finds the exact merges."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from cloudhpc import _native
from cloudhpc.ops.dispatch import as_tensor, working_dtype
from cloudhpc.progress import Progress

MOST_ROWS = 250_000  # the bounds take rows^2 bytes: 58 GiB here
LARGEST_VALUE = 1e30  # so that float32 sums don't overflow
BLOCK_ROWS = 2048
# Products are summed over this many features at a time. That caps their rounding error, in whatever
# order the BLAS adds, at a size that leaves the bounds tight.
SLICE = 1024


def ward(x: Any, device: torch.device | str | None = None) -> np.ndarray:
    """The matrix that scipy.cluster.hierarchy.linkage(x, "ward") gives, ties and duplicates included.

    x is (rows, features), from NumPy, torch or CuPy. The products run on `device`, by default x's own.
    """
    points = as_tensor(x)
    if points.ndim != 2 or len(points) < 2 or not points.shape[1]:
        raise ValueError(f"x must be (rows, features) with at least 2 rows; got {tuple(points.shape)}")
    if len(points) > MOST_ROWS:
        raise ValueError(f"ward takes at most {MOST_ROWS:,} rows, not {len(points):,}; cluster a sample")
    points = points.to(working_dtype(points)).contiguous()
    low, high = points.amin(dim=0).double(), points.amax(dim=0).double()
    if not (high.max() < LARGEST_VALUE and low.min() > -LARGEST_VALUE):
        raise ValueError(f"x must be finite, and within ±{LARGEST_VALUE:g}")

    rows, features = points.shape
    scale = 2.0 ** -max(math.frexp((high - low).max().item())[1], -100)  # a power of two rounds nothing
    chain_type = _native.WardChain32 if points.dtype == torch.float32 else _native.WardChain64
    chain = chain_type(points.cpu().numpy(), scale)
    error = (min(features, SLICE) + features / SLICE + 8) * 2.0**-24
    for products, top, left in _products(points.to(device), scale) if chain.needs_products else ():
        chain.add_products(products, top, left, error)
    with Progress("Ward merges", rows - 1, "merge") as progress:
        while progress.done < rows - 1:
            progress.advance(rows - chain.merge(500) - progress.done)
    linkage = np.empty((rows - 1, 4))
    chain.write_linkage(linkage)
    return linkage


def cut_tree(linkage: np.ndarray, k: int) -> np.ndarray:
    """Each row's cluster, from 0 to k - 1, once the tree's last k - 1 merges are undone."""
    rows = len(linkage) + 1
    if not 1 <= k <= rows:
        raise ValueError(f"k must be from 1 to {rows}, not {k}")
    roots = np.arange(2 * rows - k)
    children = linkage[:, :2].astype(np.int64)
    for merge in reversed(range(rows - k)):
        roots[children[merge]] = roots[rows + merge]
    return np.unique(roots[:rows], return_inverse=True)[1]


def class_means(x: torch.Tensor, classes: np.ndarray) -> torch.Tensor:
    """Of classes numbered from 0, summed in float64."""
    members, sums = torch.from_numpy(classes).to(x.device), x.new_zeros(classes.max() + 1, x.shape[1]).double()
    for own, block in zip(members.split(BLOCK_ROWS), x.split(BLOCK_ROWS), strict=True):
        sums.index_add_(0, own, block.double())
    return (sums / members.bincount()[:, None]).to(x.dtype)


def _products(points: torch.Tensor, scale: float) -> Iterator[tuple[np.ndarray, int, int]]:
    """Blocks of the centred points' Gram matrix, each row of blocks starting from its diagonal."""
    # On a GPU, float64 keeps TF32 out whatever the caller has switched on.
    dtype = torch.float64 if points.is_cuda else torch.float32
    blocks = points.split(BLOCK_ROWS)
    centre = torch.stack([block.mean(dim=0) * (len(block) / len(points)) for block in blocks]).sum(dim=0)
    buffers = points.new_empty(2, len(blocks[0]) ** 2, dtype=dtype)

    def centred(block: torch.Tensor, start: int) -> torch.Tensor:
        part = slice(start, start + SLICE)
        return (block[:, part] - centre[part]).mul_(scale).to(dtype)

    with Progress("Ward distances", math.comb(len(blocks) + 1, 2), "block") as progress, _no_bfloat16():
        for i, a in enumerate(blocks):
            for j, b in reversed(list(enumerate(blocks[: i + 1]))):
                total, term = buffers[:, : len(a) * len(b)].unflatten(1, (len(a), len(b)))
                torch.mm(centred(a, 0), centred(b, 0).T, out=total)
                for start in range(SLICE, points.shape[1], SLICE):
                    total += torch.mm(centred(a, start), centred(b, start).T, out=term)
                yield total.float().cpu().numpy(), i * BLOCK_ROWS, j * BLOCK_ROWS
                progress.advance()


@contextmanager
def _no_bfloat16() -> Iterator[None]:
    """Undoes set_float32_matmul_precision("medium"), which lets some CPUs multiply in bfloat16."""
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = before
