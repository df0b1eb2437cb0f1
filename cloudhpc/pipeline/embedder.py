"""Physical patches to features, and features to classes: the one path that all stages share."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from cloudhpc.errors import CloudhpcError, InputError, require
from cloudhpc.methods import METHODS
from cloudhpc.ops.nearest import two_nearest
from cloudhpc.progress import Progress
from cloudhpc.sensors.registry import content
from cloudhpc.settings import differences
from cloudhpc.store.model import Model
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.run import Recipe
from cloudhpc.training.method import Method

# Libraries choose algorithms by batch shape. One shape, padded if need be, makes a patch's features
# the same to the last bit whichever patches and rank it falls in with.
BATCH_SIZES = {"cpu": 32, "cuda": 256}
FULL_BATCH_SIDE = 64  # larger inputs get smaller batches, down to an eighth: their padding would cost more


def method_of(recipe: Recipe) -> type[Method]:
    require(recipe.method in METHODS, f"this version of cloudhpc has no method {recipe.method!r}")
    return METHODS[recipe.method]


def require_suitable(store: PatchStore, recipe: Recipe) -> None:
    if changed := differences(content(recipe.source), content(store.source)):
        raise InputError(store.path, f"was cut by other rules than the training patches ({'; '.join(changed)})")
    for platform in np.unique(store.platforms):
        if problem := recipe.scaling.lack(platform):
            raise InputError(store.path, problem)


class Embedder:
    def __init__(self, recipe: Recipe, weights: Mapping[str, np.ndarray], device: torch.device) -> None:
        kind, tensors = (method_of(recipe), {name: torch.from_numpy(weight) for name, weight in weights.items()})
        settings = kind.presets["paper"].updated(recipe.settings)
        try:
            encoder = kind.make_encoder(settings, recipe.patch_shape, tensors)
        except RuntimeError as error:
            cause = " ".join(str(error).split())[:300]
            raise CloudhpcError(f"the saved weights don't fit the network that is built for them: {cause}") from None
        self.encoder = encoder.to(device)
        self.recipe, self.device = recipe, device
        self.batch_size = int(BATCH_SIZES[device.type] * np.clip((FULL_BATCH_SIDE / self.encoder.side) ** 2, 1 / 8, 1))

    def features(self, pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Tensor]:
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

    def of_store(self, store: PatchStore, chosen: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """Each batch's place among the chosen patches, and its features."""
        pieces = np.split(chosen, range(self.batch_size, len(chosen), self.batch_size))
        with Progress("Features", len(chosen), "patch") as progress:
            for batch in self.features((store.read(some), store.platforms[some]) for some in pieces):
                require(batch.isfinite().all(), "the network gives features that are not numbers; train it again")
                yield slice(progress.done, progress.done + len(batch)), batch
                progress.advance(len(batch))

    @torch.no_grad()
    def _encode(self, batch: np.ndarray) -> Tensor:
        # TF32 would move labels away from the CPU's.
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
            return self.encoder(torch.from_numpy(batch).to(self.device))


class Classifier:
    def __init__(self, model: Model, device: torch.device) -> None:
        arrays = (model.feature_mean, model.feature_scale, model.centroids)
        self.mean, self.scale, self.centroids = (torch.from_numpy(array).to(device) for array in arrays)
        self.batches: list[tuple[Tensor, ...]] = []

    def scaled(self, features: Tensor) -> Tensor:
        """In place, as the centroids are."""
        return features.sub_(self.mean).div_(self.scale)

    def add(self, scaled: Tensor) -> None:
        """This doesn't wait for the device."""
        self.batches.append(two_nearest(scaled, self.centroids))

    def columns(self) -> dict[str, np.ndarray]:
        """For all that was added since the last call. A patch that has no distance gets label 0."""
        batches, self.batches = self.batches, []
        index, distance, runner_up = (torch.cat(column).cpu().numpy() for column in zip(*batches, strict=True))
        return {"label": (index + 1).astype(np.int32), "distance": distance, "margin": runner_up - distance}
