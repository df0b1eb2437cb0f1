"""Each kernel on the CPU, against the best of its peers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import faiss
import fastcluster
import numpy as np
import torch
from lightly.loss import DINOLoss
from sklearn.cluster import ward_tree
from sklearn.metrics import pairwise_distances_argmin
from threadpoolctl import ThreadpoolController

from benchmarks import plain_kernels
from benchmarks.timing import race, report
from cloudhpc.clustering import ward
from cloudhpc.ops import dino, dino_loss, nearest_centroid, restoration_loss

ROUNDS = 11


def compare(job: str, rivals: Mapping[str, Callable[[], Any]], check: Callable[[Any, Any], object]) -> None:
    """The answers come from a first call that isn't timed."""
    ours, *answers = (rival() for rival in rivals.values())
    for answer in answers:
        check(ours, answer)
    report(job, race(rivals, ROUNDS, settle=0.1))


def nearest(rows: int, dims: int, k: int) -> None:
    x, centroids = torch.randn(rows, dims), torch.randn(k, dims)
    blas = ThreadpoolController().select(threading_layer="pthreads")

    def scikit_learn() -> np.ndarray:
        with blas.limit(limits=1):  # as it means to, but faiss's own BLAS misleads it
            return pairwise_distances_argmin(x.numpy(), centroids.numpy())

    rivals = {
        "cloudhpc": lambda: nearest_centroid(x, centroids)[0],
        "addmm + argmin": lambda: plain_kernels.nearest(x, centroids),
        "faiss": lambda: faiss.knn(x.numpy(), centroids.numpy(), 1)[1][:, 0],
        "scikit-learn": scikit_learn,
    }

    def check(ours: torch.Tensor, theirs: Any) -> None:
        assert np.mean(ours.numpy() == np.asarray(theirs)) > 0.999  # float32 splits near-ties either way

    compare(f"`nearest_centroid`, {rows:,} x {dims:,}, k {k}", rivals, check)


def restoration(side: int, angles: int) -> None:
    restored, images = torch.randn(64, 6, 32, 32, requires_grad=True), torch.randn(64, 6, side, side)
    plain = plain_kernels.restoration(angles, side, images.device)

    def gradient(loss: Callable) -> torch.Tensor:
        return torch.autograd.grad(loss(restored, images), restored)[0]

    losses = {
        "cloudhpc": lambda restored, images: restoration_loss(restored, images, angles)[0],
        "eager `grid_sample`": plain,
        "compiled `grid_sample`": torch.compile(plain, dynamic=False),
    }
    job = f"`restoration_loss` and gradient, 64 x 6 x {side} x {side}, {angles} angles"
    rivals = {name: partial(gradient, loss) for name, loss in losses.items()}
    compare(job, rivals, partial(torch.testing.assert_close, atol=1e-9, rtol=1e-2))


def distillation(batch: int, width: int) -> None:
    student, teacher = (torch.rand(2, batch, width).requires_grad_(grad) for grad in (True, False))
    center, compiled = teacher.mean(dim=(0, 1)), torch.compile(dino.definition, dynamic=False)
    lightly = DINOLoss(width, 0.05, 0.05, 0, student_temp=0.1)
    lightly.center.copy_(center)  # its updates then leave it there
    losses = {
        "cloudhpc": lambda: dino_loss(student, teacher, center)[0],
        "`torch.compile`": lambda: compiled(student, teacher, center)[0],
        "lightly": lambda: lightly(list(teacher), list(student)),
    }

    def gradient(loss: Callable) -> torch.Tensor:
        return torch.autograd.grad(loss(), student)[0]

    rivals = {name: partial(gradient, loss) for name, loss in losses.items()}
    check = partial(torch.testing.assert_close, atol=1e-8, rtol=1e-3)
    compare(f"`dino_loss` and gradient, 2 x {batch} x {width:,}", rivals, check)


def tree(rows: int, dims: int) -> None:
    x = np.random.default_rng(0).standard_normal((rows, dims), np.float32)
    trees: dict[str, np.ndarray] = {}
    # fastcluster's linear-memory form is its quicker one only in a few dimensions.
    linkage = fastcluster.linkage_vector if dims < 10 else fastcluster.linkage
    rivals = {
        "cloudhpc": lambda: trees.update(ours=ward(x)[:, :2]),
        "scikit-learn": lambda: trees.update(sklearn=ward_tree(x)[0]),
        "fastcluster": lambda: trees.update(fastcluster=linkage(x, "ward")[:, :2]),
    }
    report(f"`ward`, {rows:,} x {dims:,}", race(rivals, 3 if dims < 10 else 1))
    for merges in trees.values():
        np.testing.assert_array_equal(trees["ours"], merges)


def main() -> None:
    torch.manual_seed(0)
    for sizes in plain_kernels.NEAREST_SHAPES:
        nearest(*sizes)
    for side, angles in [(32, 12), (32, 72), (64, 72)]:
        restoration(side, angles)
    for batch, width in [(128, 8192), (64, 65_536)]:
        distillation(batch, width)


def trees() -> None:
    for rows, dims in [(8000, 2048), (20_000, 384), (20_000, 2)]:
        tree(rows, dims)
