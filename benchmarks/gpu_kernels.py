"""Each kernel against eager PyTorch, torch.compile and CuPy, and against the floor of the device.

On a CPU, NumPy stands in for CuPy, so that a test can run all this.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from benchmarks import plain_kernels
from benchmarks.timing import Times, race, report
from cloudhpc.ops import dino, dino_loss, nearest_centroid, restoration_loss

Rivals = Mapping[str, Callable[[], Any]]
FASTEST_CLOCK = 2.5e9  # cycles a second


@dataclass
class Bench:
    device: torch.device
    rounds: int = 15
    probe: int = 8192  # the side of the matrices that measure the floor and empty the cache
    backend: str = "inductor"

    def rivals(self, ours: Callable, plain: Callable, run: Callable, arrays: Callable, *inputs: Tensor) -> Rivals:
        """`run` takes ours or the plain function. `arrays` takes CuPy, and the inputs as its arrays."""
        compiled = torch.compile(plain, dynamic=False, backend=self.backend)
        functions = {"cloudhpc": ours, "eager": plain, "`torch.compile`": compiled}
        rivals = {name: partial(run, function) for name, function in functions.items()}
        if find_spec(library := "cupy" if self.device.type == "cuda" else "numpy"):
            xp = import_module(library)
            rivals["CuPy"] = partial(arrays, xp, *(xp.from_dlpack(one.detach()) for one in inputs))
        return rivals

    def compare(self, job: str, rivals: Rivals, moved: int, flops: int = 0) -> None:
        """`moved` is the bytes of the inputs and outputs."""
        ours, *answers = (torch.as_tensor(rival(), device=self.device) for rival in rivals.values())
        for name, answer in zip(list(rivals)[1:], answers, strict=True):  # float32 splits near-ties either way
            same = torch.isclose(ours, answer.to(ours.dtype), rtol=1e-2, atol=1e-3 * ours.abs().float().mean().item())
            assert same.float().mean() > 0.999, f"{name} gives another answer to {job}"
        calls = race({name: partial(self._finished, rival) for name, rival in rivals.items()}, self.rounds)
        busy: Times = {name: [] for name in rivals}
        for _ in range(self.rounds):
            for name, rival in rivals.items():
                busy[name].append(self._busy(rival, statistics.median(calls[name])))
        bandwidth, rate = self._ceilings
        report(f"{job}: device time, floor {1e3 * max(moved / bandwidth, flops / rate):.2g} ms", busy)
        report("The same, whole call", calls)

    @cached_property
    def _matrix(self) -> Tensor:
        return torch.randn(self.probe, self.probe, device=self.device)

    @cached_property
    def _ceilings(self) -> tuple[float, float]:
        """Bytes a second in a copy, and float32 operations a second in a matrix product."""
        matrix = self._matrix
        copy, product = (
            min(self._busy(job, 1e-3) for _ in range(4)) for job in (matrix.clone, lambda: matrix @ matrix)
        )
        return 2 * matrix.nbytes / copy, 2 * self.probe**3 / product

    def _finished(self, rival: Callable) -> None:
        rival()
        if self.device.type == "cuda":
            torch.cuda.synchronize()

    def _busy(self, rival: Callable, call_seconds: float) -> float:
        """The device's own time from a cold cache. It idles first, until the host has queued the whole call."""
        if self.device.type != "cuda":
            begun = time.perf_counter()
            rival()
            return time.perf_counter() - begun
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(int((2 * call_seconds + 1e-3) * FASTEST_CLOCK))
        self._matrix.sum()
        start.record()
        rival()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3


def nearest(bench: Bench, rows: int, dims: int, k: int) -> None:
    x, centroids = torch.randn(rows, dims, device=bench.device), torch.randn(k, dims, device=bench.device)

    def arrays(_: Any, x: Any, centroids: Any) -> Any:
        return (x @ (-2 * centroids).T + (centroids * centroids).sum(1)).argmin(1)

    plain = plain_kernels.nearest
    rivals = bench.rivals(lambda *a: nearest_centroid(*a)[0], plain, lambda f: f(x, centroids), arrays, x, centroids)
    job = f"`nearest_centroid`, {rows:,} x {dims:,}, k {k}"
    bench.compare(job, rivals, x.nbytes + centroids.nbytes, 2 * rows * dims * k)


def restoration(bench: Bench, batch: int, size: int, side: int, angles: int) -> None:
    restored = torch.randn(batch, 6, size, size, device=bench.device, requires_grad=True)
    images = torch.randn(batch, 6, side, side, device=bench.device)
    plain, factor = plain_kernels.restoration(angles, side, bench.device), side // size

    def arrays(xp: Any, restored: Any, images: Any) -> Any:
        ndimage = import_module("cupyx.scipy.ndimage" if xp.__name__ == "cupy" else "scipy.ndimage")
        rotate = partial(ndimage.rotate, images, axes=(2, 3), reshape=False, order=1, mode="grid-constant")
        turned = xp.stack([rotate(360 * step / angles) for step in range(angles)])
        misses = (
            restored - sum(turned[..., i::factor, j::factor] for i in range(factor) for j in range(factor)) / factor**2
        )
        best = xp.square(misses).reshape(angles, batch, -1).sum(axis=2).argmin(axis=0)
        return misses[best, xp.arange(batch)] * (2 / restored.size)

    def gradient(loss: Callable) -> Tensor:
        return torch.autograd.grad(loss(restored, images), restored)[0]

    rivals = bench.rivals(lambda r, i: restoration_loss(r, i, angles)[0], plain, gradient, arrays, restored, images)
    job = f"`restoration_loss` and gradient, {batch} x 6 x {side} x {side}, {angles} angles"
    # Four taps for each pixel of a quarter of the angles, and a difference and a square for every angle.
    flops = 8 * images.numel() * angles // 4 + 3 * restored.numel() * angles
    bench.compare(job, rivals, images.nbytes + 2 * restored.nbytes, flops)


def distillation(bench: Bench, batch: int, width: int) -> None:
    student, teacher = (torch.rand(2, batch, width, device=bench.device).requires_grad_(grad) for grad in (True, False))
    center = teacher.mean(dim=(0, 1))

    def arrays(xp: Any, student: Any, teacher: Any, center: Any) -> Any:
        def softmax(logits: Any) -> Any:
            weights = xp.exp(logits - logits.max(axis=2, keepdims=True))
            return weights / weights.sum(axis=2, keepdims=True)

        # Only the gradient, which spares it the loss and the teacher's mean.
        return (softmax(student * 10) - softmax((teacher - center) * 20)[::-1]) * (10 / (2 * batch))

    def gradient(loss: Callable) -> Tensor:
        return torch.autograd.grad(loss(student, teacher, center)[0], student)[0]

    rivals = bench.rivals(dino_loss, dino.definition, gradient, arrays, student, teacher, center)
    bench.compare(f"`dino_loss` and gradient, 2 x {batch} x {width:,}", rivals, 3 * student.nbytes)


def main(device: torch.device) -> None:
    bench = Bench(device)
    torch.manual_seed(0)
    for sizes in plain_kernels.NEAREST_SHAPES:
        nearest(bench, *sizes)
    for side, angles in [(32, 12), (64, 72)]:
        restoration(bench, 64, 32, side, angles)
    for batch, width in [(128, 8192), (64, 65_536)]:
        distillation(bench, batch, width)
