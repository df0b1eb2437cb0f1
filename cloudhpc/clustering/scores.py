"""scikit-learn's distortion, silhouette and Calinski-Harabasz scores, for many labellings in one pass."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cloudhpc.ops.dispatch import as_tensor
from cloudhpc.progress import Progress

BLOCK_ROWS = 1024
FEW_DIMENSIONS = 32  # up to here, float64 costs little


class Scores(NamedTuple):
    """One of each for every labelling."""

    distortion: np.ndarray  # the sum of squared distances to class means
    silhouette: np.ndarray
    calinski_harabasz: np.ndarray


def scores(x: Any, labellings: Any, device: torch.device | str | None = None) -> Scores:
    """x is (rows, features), and `labellings` (labelling, rows) has at least two classes in each."""
    points = as_tensor(x).to(device)
    codes = np.stack([np.unique(one, return_inverse=True)[1] for one in np.asarray(labellings)])
    if points.ndim != 2 or codes.shape[1:] != points.shape[:1] or not codes.max(axis=1).all():
        raise ValueError("x must be (rows, features), and each labelling must put those rows in two classes or more")
    # Rows that every labelling keeps together form an atom. The cuts of one tree have as few as their largest k.
    atoms, atom = np.unique(codes.T, axis=0, return_inverse=True)
    classes = torch.cat([torch.nn.functional.one_hot(torch.from_numpy(column)) for column in atoms.T], dim=1)
    classes, atom_of = classes.to(points.device, torch.float64), torch.from_numpy(atom).to(points.device)
    few = len(atoms) < classes.shape[1]
    member, merge = (
        (torch.eye(len(atoms)).to(classes), classes) if few else (classes, torch.eye(len(classes.T)).to(classes))
    )

    centre = sum(block.sum(dim=0, dtype=torch.float64) for block in points.split(BLOCK_ROWS)) / len(points)
    # On a GPU, float64 keeps TF32 out whatever the caller has switched on.
    dtype = torch.float64 if points.shape[1] <= FEW_DIMENSIONS or points.is_cuda else torch.float32
    blocks = [(block - centre).to(dtype) for block in points.split(BLOCK_ROWS)]
    members = [member[own].to(dtype) for own in atom_of.split(BLOCK_ROWS)]
    sizes = (atom_of.bincount().double() @ classes).cpu().numpy()
    sums = member.new_zeros(member.shape[1], points.shape[1])
    for own, block in zip(members, blocks, strict=True):
        sums.addmm_(own.T.double(), block.double())
    between = (merge.T @ sums).square().sum(dim=1).cpu().numpy() / sizes
    total = sum(block.double().square().sum().item() for block in blocks)
    distances = _distance_sums(blocks, members)

    found, rows = [], np.arange(len(points))
    for own, stop in zip(codes, (codes.max(axis=1) + 1).cumsum(), strict=True):
        k = own.max() + 1
        part = slice(stop - k, stop)
        means = (distances @ merge[:, part]).cpu().numpy() / sizes[part]
        others = sizes[part][own] - 1
        inside = means[rows, own] * (others + 1) / np.maximum(others, 1)
        means[rows, own] = np.inf
        outside = means.min(axis=1)
        widths = np.where(others > 0, (outside - inside) / np.maximum(np.maximum(inside, outside), 1e-300), 0)
        within = max(total - between[part].sum(), 0)
        found.append(
            (within, widths.mean(), between[part].sum() * (len(own) - k) / (within * (k - 1)) if within else 1)
        )
    return Scores(*np.array(found).T)


def _distance_sums(blocks: list[Tensor], members: list[Tensor]) -> Tensor:
    """Each row's total distance to each group. A block of distances serves its rows and its columns."""
    norms = [block.square().sum(dim=1) for block in blocks]
    totals = [torch.zeros_like(own, dtype=torch.float64) for own in members]
    buffer = blocks[0].new_empty(len(blocks[0]) ** 2)
    with Progress("Silhouettes", len(blocks) * (len(blocks) + 1) // 2, "block") as progress:
        for i, a in enumerate(blocks):
            for j, b in enumerate(blocks[: i + 1]):
                tile = torch.add(norms[i][:, None], norms[j], out=buffer[: len(a) * len(b)].view(len(a), len(b)))
                tile.addmm_(a, b.T, alpha=-2).clamp_(min=0).sqrt_()
                if i == j:
                    tile.fill_diagonal_(0)
                else:
                    totals[j] += (members[i].T @ tile).T
                totals[i] += tile @ members[j]
                progress.advance()
    return torch.cat(totals)
