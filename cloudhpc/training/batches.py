"""Each step's patches and random numbers follow from the seed and the step, so resuming needs no more."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch

from cloudhpc.store.patches import PatchStore
from cloudhpc.store.scaling import Scaling

ORDER, STEP = range(2)  # separate random streams


class Batches:
    def __init__(self, store: PatchStore, scaling: Scaling, size: int, seed: int) -> None:
        self.store, self.scaling, self.size, self.seed = store, scaling, size, seed
        self.per_epoch = len(store) // size

    def indices(self, step: int) -> np.ndarray:
        epoch, place = divmod(step, self.per_epoch)
        return np.sort(_order(self.seed, epoch, len(self.store))[place * self.size : (place + 1) * self.size])

    def random(self, step: int) -> torch.Generator:
        return torch.Generator().manual_seed(
            int(np.random.default_rng([self.seed, STEP, step]).integers(2**63))
        )

    def stream(self, steps: range, device: torch.device) -> Iterator[torch.Tensor]:
        """Reads one batch ahead."""

        def load(step: int) -> torch.Tensor:
            indices = self.indices(step)
            batch = torch.from_numpy(
                self.scaling.apply(self.store.pixels[indices], self.store.platforms[indices])
            )
            return batch.pin_memory() if device.type == "cuda" else batch

        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(load, steps.start)
            for step in steps:
                batch, coming = coming.result(), reader.submit(load, step + 1)
                yield batch.to(device, non_blocking=True)


@lru_cache(maxsize=1)
def _order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, ORDER, epoch]).permutation(count)
