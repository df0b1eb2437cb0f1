"""Physical patches to features: the one path that clustering and labelling share."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch

from cloudhpc.errors import require
from cloudhpc.methods import METHODS
from cloudhpc.store.run import Recipe

# Libraries choose algorithms by batch shape. One shape, padded if need be, makes a patch's features
# the same to the last bit whichever patches and rank it falls in with.
BATCH_SIZES = {"cpu": 32, "cuda": 256}


class Embedder:
    def __init__(self, recipe: Recipe, weights: Mapping[str, np.ndarray], device: torch.device) -> None:
        require(recipe.method in METHODS, f"this version of cloudhpc has no method {recipe.method!r}")
        kind = METHODS[recipe.method]
        with torch.device("meta"):
            method = kind(kind.presets["paper"].updated(recipe.settings), recipe.patch_shape)
        method.load_state_dict(
            {name: torch.from_numpy(weight) for name, weight in weights.items()}, assign=True
        )
        self.encoder = method.make_encoder().to(device)
        self.feature_weights = method.feature_weights()
        self.recipe, self.device = recipe, device
        self.batch_size = BATCH_SIZES[device.type]

    def features(self, pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[torch.Tensor]:
        """Takes (pixels, platforms) in pieces of any length, and yields their features batch by batch."""
        batch, filled = np.zeros((self.batch_size, *self.recipe.patch_shape), np.float32), 0
        for pixels, platforms in pieces:
            while len(pixels):
                take = min(len(pixels), len(batch) - filled)
                batch[filled : filled + take] = self.recipe.scaling.apply(pixels[:take], platforms[:take])
                pixels, platforms, filled = pixels[take:], platforms[take:], (filled + take) % len(batch)
                if not filled:
                    yield self._encode(batch)
        if filled:
            yield self._encode(batch)[:filled]

    @torch.no_grad()
    def _encode(self, batch: np.ndarray) -> torch.Tensor:
        # TF32 would move labels away from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            return self.encoder(torch.from_numpy(batch).to(self.device))
