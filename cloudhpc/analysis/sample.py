"""A store's patches as a model sees them: their features, classes and t-SNE map."""

import logging
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from cloudhpc.analysis.pictures import Pictures
from cloudhpc.errors import InputError, require
from cloudhpc.parallel.devices import pick_device
from cloudhpc.pipeline import embed
from cloudhpc.pipeline.embedder import Classifier, Embedder, require_suitable
from cloudhpc.progress import Progress
from cloudhpc.settings import PathArg
from cloudhpc.store.hdf5 import open_table
from cloudhpc.store.model import Model
from cloudhpc.store.patches import PatchStore

log = logging.getLogger(__name__)

FEWEST_PATCHES, MOST_PATCHES = 10, 100_000
PERPLEXITY, MAP_DIMENSIONS = 30, 50
VALUES_AT_A_TIME = 2**22
WHEREABOUTS = ("time", "lat", "lon", "granule", "row", "col", "scene")


class Features:
    """In the space of the model's centroids: computed, or read from a file that `embed` wrote."""

    def __init__(self, store: PathArg, model: PathArg, features: PathArg | None, device: str | None) -> None:
        self.store, self.model, self.device = PatchStore(store), Model.load(model), pick_device(device)
        self.files, self.stored = [Path(one) for one in (store, model, features) if one], None
        self.k, self.classifier = len(self.model.centroids), Classifier(self.model, self.device)
        self.naming = [name for name in WHEREABOUTS if name in self.store]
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
            for place, batch in self.embedder.of_store(self.store, indices):
                yield place, self.classifier.scaled(batch)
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
        return torch.cat([self.classifier.scaled(batch) for batch in self.embedder.features(pieces)])

    def classify(self, features: Tensor) -> dict[str, np.ndarray]:
        self.classifier.add(features)
        return self.classifier.columns()

    def whereabouts(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        return {name: self.store.column(name)[indices] for name in self.naming}


class Sample:
    """A seeded sample of the store, with the patches in `including`."""

    def __init__(self, source: Features, most: int, seed: int, channel: int | None, including: Any = ()) -> None:
        require(
            FEWEST_PATCHES <= most <= MOST_PATCHES, f"max_patches must be from {FEWEST_PATCHES} to {MOST_PATCHES:,}"
        )
        count = len(source.store)
        if count < FEWEST_PATCHES:
            raise InputError(source.store.path, f"has {count} patches, and this needs {FEWEST_PATCHES}")
        self.source, self.seed, self.pictures = source, seed, Pictures(source.store, channel)
        self.indices = np.union1d(source.store.sample(most, seed), including).astype(np.int64)

    def __len__(self) -> int:
        return len(self.indices)

    @cached_property
    def features(self) -> Tensor:
        if len(self) < len(self.source.store):
            log.info(f"Taking a random sample of {len(self):,} of {len(self.source.store):,} patches (--max-patches)")
        return self.source.of(self.indices)

    @cached_property
    def table(self) -> xr.Dataset:
        columns = self.source.classify(self.features) | self.source.whereabouts(self.indices)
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
