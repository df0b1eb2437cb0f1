"""Each step's patches and random numbers follow from the seed and the step, whatever the number of ranks.

The store is dealt once into a lane for each place in the batch, and every epoch shuffles within the lanes.
A rank takes the same places at every step, so it needs only their lanes: that is its shard.
"""

import itertools
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cloudhpc.parallel.team import Team
from cloudhpc.progress import Progress
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.scaling import Scaling

DEAL, ORDER, NOISE = range(3)  # separate random streams
STEPS_AHEAD = 3
GPU_SHARE = 0.4  # of free memory, for the shard
CPU_GIB = 1.0  # small, as a job's memory limit is unknown. The page cache serves a larger shard
LOAD_VALUES = 2**23


class Batch(NamedTuple):
    patches: Tensor  # (patch, channel, y, x), scaled to mean 0 and deviation 1
    indices: Tensor  # in the store
    noise: Tensor  # (patch, draws), uniform in [0, 1)


class Lanes(NamedTuple):
    patches: int
    batch_size: int
    seed: int

    @property
    def per_epoch(self) -> int:
        return -(-self.patches // self.batch_size)

    def indices(self, step: int) -> np.ndarray:
        return self.epoch(step // self.per_epoch)[step % self.per_epoch]

    @lru_cache(maxsize=2)  # noqa: B019
    def epoch(self, number: int) -> np.ndarray:
        """(step, place). It has every patch, and a lane that is one short repeats one."""
        table = np.empty((self.per_epoch, self.batch_size), np.int64)
        table.flat[: self.patches] = np.random.default_rng([self.seed, DEAL]).permutation(self.patches)
        random = np.random.default_rng([self.seed, ORDER, number])
        short = np.arange(self.patches, table.size) % self.batch_size
        table[-1, short] = table[random.integers(self.per_epoch - 1, size=len(short)), short]
        return random.permuted(table, axis=0)


class Batches:
    """One rank's part of each step."""

    def __init__(self, store: PatchStore, scaling: Scaling, lanes: Lanes, draws: int, team: Team) -> None:
        self.store, self.scaling, self.lanes, self.draws = store, scaling, lanes, draws
        self.device, self.places = team.device, team.part(lanes.batch_size)
        self.shard = np.unique(lanes.epoch(0)[:, self.places])
        self.dtype = torch.float32
        self.resident: Tensor | None = None

    def settle(self, most_gib: float | None, halved: bool) -> None:
        """Move the shard to the device, if it fits. Mixed precision needs no more than float16 of it."""
        self.dtype, shape = torch.float16 if halved else torch.float32, self.store.pixels.shape[1:]
        if most_gib is None:
            on_gpu = self.device.type == "cuda"
            most_gib = GPU_SHARE * torch.cuda.mem_get_info(self.device)[0] / 2**30 if on_gpu else CPU_GIB
        if len(self.shard) * np.prod(shape) * self.dtype.itemsize > most_gib * 2**30:
            return
        self.resident = torch.empty(len(self.shard), *shape, dtype=self.dtype, device=self.device)
        with Progress("Loading", len(self.shard), "patch") as progress:
            for part in self.resident.split(max(1, LOAD_VALUES // int(np.prod(shape)))):
                part.copy_(self._read(self.shard[progress.done : progress.done + len(part)]))
                progress.advance(len(part))

    def stream(self, steps: range) -> Generator[Batch, None, None]:
        with ThreadPoolExecutor(1) as reader:
            jobs = (reader.submit(self._prepare, step) for step in steps)
            coming = deque(itertools.islice(jobs, STEPS_AHEAD))
            while coming:
                coming.extend(itertools.islice(jobs, 1))
                wanted, *rest = (part.to(self.device, non_blocking=True) for part in coming.popleft().result())
                yield Batch((wanted if self.resident is None else self.resident[wanted]).float(), *rest)

    def _prepare(self, step: int) -> list[Tensor]:
        indices = self.lanes.indices(step)[self.places]
        random = np.random.default_rng([self.lanes.seed, NOISE, step])
        noise = random.random((self.lanes.batch_size, self.draws), np.float32)[self.places]
        wanted = self._read(indices) if self.resident is None else torch.from_numpy(self.shard.searchsorted(indices))
        parts = [wanted, torch.from_numpy(indices), torch.from_numpy(noise)]
        if self.device.type == "cpu":
            return parts
        with torch.cuda.device(self.device):  # or pinning would start GPU 0 on every rank
            return [part.pin_memory() for part in parts]

    def _read(self, indices: np.ndarray) -> Tensor:
        scaled = self.scaling.apply(self.store.read(indices), self.store.platforms[indices])
        return torch.from_numpy(scaled).to(self.dtype)
