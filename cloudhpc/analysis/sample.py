"""A store's patches as a model sees them: their features, classes, pictures and t-SNE map."""

import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from cloudhpc.errors import InputError, require
from cloudhpc.methods.views import resized
from cloudhpc.ops.nearest import two_nearest
from cloudhpc.parallel.devices import pick_device
from cloudhpc.pipeline import embed
from cloudhpc.pipeline.embedder import Embedder, require_suitable
from cloudhpc.progress import Progress
from cloudhpc.sensors.goes.cutter import COD
from cloudhpc.settings import PathArg
from cloudhpc.store.hdf5 import open_table
from cloudhpc.store.model import Model
from cloudhpc.store.patches import PatchStore

log = logging.getLogger(__name__)

FEWEST_PATCHES, MOST_PATCHES = 10, 100_000
PERPLEXITY, MAP_DIMENSIONS = 30, 50
VALUES_AT_A_TIME = 2**22
WHEREABOUTS = ("time", "lat", "lon", "granule", "row", "col")


class Features:
    """In the space of the model's centroids: computed, or read from a file that `embed` wrote."""

    def __init__(self, store: PathArg, model: PathArg, features: PathArg | None, device: str | None) -> None:
        self.store, self.model, self.device = PatchStore(store), Model.load(model), pick_device(device)
        self.files, self.stored = [Path(one) for one in (store, model, features) if one], None
        self.k = len(self.model.centroids)
        require_suitable(self.store, self.model.recipe)
        if features:
            file, header = open_table(Path(features), embed.KIND, embed.VERSION)
            if (header["network"], header["store"]) != (self.model.digest, self.store.fingerprint):
                raise InputError(features, f"was not made by `cloudhpc embed {store} --model {model}`")
            self.stored = file["features"]

    @cached_property
    def embedder(self) -> Embedder:
        return Embedder(self.model.recipe, self.model.weights, self.device)

    def batches(self, indices: np.ndarray) -> Iterator[tuple[slice, Tensor]]:
        """Each batch's place among the sorted `indices`, and its features on the device."""
        if self.stored is None:
            yield from ((place, self._scaled(batch)) for place, batch in self.embedder.of_store(self.store, indices))
            return
        for start in range(0, len(indices), step := max(1, VALUES_AT_A_TIME // self.stored.shape[1])):
            some = indices[start : start + step]
            wanted = slice(some[0], some[-1] + 1) if some[-1] - some[0] + 1 == len(some) else some
            yield slice(start, start + len(some)), torch.from_numpy(self.stored[wanted]).to(self.device)

    def of(self, indices: np.ndarray) -> Tensor:
        features = torch.empty(len(indices), self.model.centroids.shape[1], device=self.device)
        for place, batch in self.batches(indices):
            features[place] = batch
        return features

    def of_pixels(self, pieces: Iterable[tuple[np.ndarray, np.ndarray]]) -> Tensor:
        return torch.cat([self._scaled(batch) for batch in self.embedder.features(pieces)])

    def classify(self, features: Tensor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Labels, distances and margins."""
        index, distance, runner_up = two_nearest(features, torch.from_numpy(self.model.centroids))
        return index.cpu().numpy() + 1, distance.cpu().numpy(), (runner_up - distance).cpu().numpy()

    def whereabouts(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.store.column(name)[indices] for name in WHEREABOUTS}

    def _scaled(self, features: Tensor) -> Tensor:
        mean, scale = (
            torch.from_numpy(one).to(features) for one in (self.model.feature_mean, self.model.feature_scale)
        )
        return features.sub_(mean).div_(scale)


class Pictures:
    """Patches as 8-bit images on one scale for each platform: a channel in grey, or three as colours."""

    def __init__(self, store: PatchStore, channel: int | None) -> None:
        count = store.pixels.shape[1]
        require(channel is None or 0 <= channel < count, f"channel must be from 0 to {count - 1}, not {channel}")
        in_colour = channel is None and count == 3 and store.source["sensor"] == "arrays"
        self.store, self.channels = store, [0, 1, 2] if in_colour else [channel or 0]
        self.shown = "colour" if in_colour else store.source["channels"][channel or 0]
        self.gamma = 0.5 if self.shown == COD else 1  # most cloud is thin
        self.limits = {}
        for platform in np.unique(store.platforms):
            own = np.flatnonzero(store.platforms == platform)
            some = store.read(own[:: -(-len(own) // 128)])[:, self.channels]
            self.limits[platform] = np.percentile(some, [0.1, 99.5]).astype(np.float32)

    def of(self, indices: np.ndarray, side: int) -> np.ndarray:
        """(..., y, x, colour), at most `side` wide."""
        flat = [self.of_pixels(self.store.read(one), self.store.platforms[one], side) for one in indices.reshape(-1, 1)]
        return np.concatenate(flat).reshape(*indices.shape, *flat[0].shape[1:])

    def of_pixels(self, pixels: np.ndarray, platforms: np.ndarray, side: int) -> np.ndarray:
        limits = np.array([self.limits.get(name, next(iter(self.limits.values()))) for name in platforms])
        low, high = limits.T[:, :, None, None, None]
        scaled = np.clip((pixels[:, self.channels] - low) / np.maximum(high - low, 1e-30), 0, 1)
        small = resized(torch.from_numpy(scaled), min(side, pixels.shape[-1])).numpy()
        return (255 * small**self.gamma).round().astype(np.uint8).transpose(0, 2, 3, 1)


class Sample:
    """A seeded sample of the store, with the patches in `including`."""

    def __init__(self, source: Features, most: int, seed: int, channel: int | None, including: Any = ()) -> None:
        require(
            FEWEST_PATCHES <= most <= MOST_PATCHES, f"max_patches must be from {FEWEST_PATCHES} to {MOST_PATCHES:,}"
        )
        require(seed >= 0, f"seed must not be negative, not {seed}")
        count = len(source.store)
        if count < FEWEST_PATCHES:
            raise InputError(source.store.path, f"has {count} patches, and this needs {FEWEST_PATCHES}")
        self.source, self.seed, self.pictures = source, seed, Pictures(source.store, channel)
        self.indices = np.union1d(np.random.default_rng(seed).permutation(count)[:most], including).astype(np.int64)

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def features(self) -> Tensor:
        if len(self) < len(self.source.store):
            log.info(f"Taking a random sample of {len(self):,} of {len(self.source.store):,} patches (--max-patches)")
        return self.source.of(self.indices)

    @cached_property
    def table(self) -> xr.Dataset:
        columns = dict(zip(("label", "distance", "margin"), self.source.classify(self.features), strict=True))
        columns |= self.source.whereabouts(self.indices)
        return xr.Dataset({name: ("patch", values) for name, values in columns.items()}, {"patch": self.indices})

    @property
    def labels(self) -> np.ndarray:
        return self.table["label"].values

    @cached_property
    def map(self) -> np.ndarray:
        """(patch, 2), by t-SNE of the leading principal components."""
        from openTSNE import TSNE
        from sklearn.decomposition import PCA

        x = self.features.cpu().numpy()
        require(np.ptp(x, axis=0).any(), "all patches have the same features, so there is nothing to map")
        with Progress("t-SNE", 1, "map") as progress:
            if min(x.shape) > MAP_DIMENSIONS:
                x = PCA(MAP_DIMENSIONS, random_state=self.seed).fit_transform(x)
            options = {"n_jobs": torch.get_num_threads(), "random_state": self.seed, "neighbors": "exact"}
            places = np.array(TSNE(perplexity=min(PERPLEXITY, (len(x) - 1) / 3), **options).fit(x))
            progress.advance()
        return places

    def mapped(self) -> xr.Dataset:
        return self.table.assign(map_x=("patch", self.map[:, 0]), map_y=("patch", self.map[:, 1]))
