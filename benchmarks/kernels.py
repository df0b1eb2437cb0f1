"""Each kernel against ordinary PyTorch or scikit-learn, on a GPU if there is one."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from sklearn.cluster import ward_tree

from benchmarks.timing import race, report
from cloudhpc.clustering import ward
from cloudhpc.ops import dino, dino_loss, nearest_centroid, restoration, restoration_loss

ROUNDS = 15


def compare(job: str, device: torch.device, rivals: Mapping[str, Callable[[], torch.Tensor]]) -> list[torch.Tensor]:
    """Returns each rival's answer, from a first call that isn't timed."""

    def finished(rival: Callable[[], torch.Tensor]) -> torch.Tensor:
        answer = rival()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return answer

    answers = [finished(rival) for rival in rivals.values()]
    report(job, race({name: partial(finished, rival) for name, rival in rivals.items()}, ROUNDS))
    return answers


def nearest(device: torch.device, rows: int, dims: int, k: int) -> None:
    x, centroids = torch.randn(rows, dims, device=device), torch.randn(k, dims, device=device)
    rivals = {
        "cloudhpc": lambda: nearest_centroid(x, centroids)[0],
        "addmm + argmin": lambda: torch.addmm(centroids.square().sum(1), x, centroids.T, alpha=-2).argmin(1),
    }
    ours, theirs = compare(f"`nearest_centroid`, {rows:,} x {dims:,}, k {k}", device, rivals)
    assert (ours == theirs).float().mean() > 0.999  # float32 splits near-ties either way


def restoration_step(device: torch.device, side: int, angles: int) -> None:
    restored = torch.randn(64, 6, 32, 32, device=device, requires_grad=True)
    images = torch.randn(64, 6, side, side, device=device)

    def gradient(loss: Callable) -> torch.Tensor:
        return torch.autograd.grad(loss(restored, images, angles)[0], restored)[0]

    rivals = {
        "cloudhpc": partial(gradient, restoration_loss),
        "eager `grid_sample`": partial(gradient, restoration.definition),
    }
    job = f"`restoration_loss` and gradient, 64 x 6 x {side} x {side}, {angles} angles"
    torch.testing.assert_close(*compare(job, device, rivals), atol=1e-9, rtol=1e-2)


def dino_step(device: torch.device, batch: int, width: int) -> None:
    student, teacher = (torch.rand(2, batch, width, device=device).requires_grad_(grad) for grad in (True, False))
    center = teacher.mean(dim=(0, 1))

    def gradient(loss: Callable) -> torch.Tensor:
        return torch.autograd.grad(loss(student, teacher, center)[0], student)[0]

    peer = torch.compile(dino.definition, dynamic=False)
    rivals = {"cloudhpc": partial(gradient, dino_loss), "`torch.compile`": partial(gradient, peer)}
    job = f"`dino_loss` and gradient, 2 x {batch} x {width:,}"
    torch.testing.assert_close(*compare(job, device, rivals), atol=1e-8, rtol=1e-3)


def tree(device: torch.device, rows: int, dims: int) -> None:
    x = np.random.default_rng(0).standard_normal((rows, dims), np.float32)
    trees: dict[str, np.ndarray] = {}
    rivals = {
        "cloudhpc": lambda: trees.update(ours=ward(x, device)[:, :2]),
        "scikit-learn": lambda: trees.update(theirs=ward_tree(x)[0]),
    }
    report(f"`ward`, {rows:,} x {dims:,}", race(rivals, 3))
    np.testing.assert_array_equal(trees["ours"], trees["theirs"])


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.manual_seed(0)
    for sizes in [(20_000, 2048, 42), (100_000, 384, 7), (100_000, 128, 42), (2000, 16_384, 42)]:
        nearest(device, *sizes)
    for side, angles in [(32, 12), (64, 72)]:
        restoration_step(device, side, angles)
    for batch, width in [(128, 8192), (64, 65_536)]:
        dino_step(device, batch, width)
    tree(device, 8000, 2048)
