"""Channel scaling: each platform's mean and standard deviation, learned from a patch store."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cloudhpc.errors import CloudhpcError
from cloudhpc.store.patches import PatchStore

MOST_PATCHES = 20_000  # per platform; their mean is within about 1% of a deviation of the whole store's
VALUES_AT_A_TIME = 2**20


@dataclass(frozen=True)
class Scaling:
    mean: dict[str, list[float]]  # platform: one value a channel
    std: dict[str, list[float]]

    @classmethod
    def learn(cls, store: PatchStore) -> Self:
        means, stds = {}, {}
        for platform in np.unique(store.platforms).tolist():
            own = np.flatnonzero(store.platforms == platform)
            own = np.sort(np.random.default_rng(0).permutation(own)[:MOST_PATCHES])
            patch_means, patch_variances = [], []
            for some in np.array_split(
                own, min(len(own), 1 + len(own) * store.pixels.size // len(store) // VALUES_AT_A_TIME)
            ):
                pixels = store.pixels[some].astype(np.float64)
                patch_means.append(pixels.mean(axis=(2, 3)))
                patch_variances.append(pixels.var(axis=(2, 3)))
            centres = np.concatenate(patch_means)
            mean, std = (
                centres.mean(axis=0),
                np.sqrt(np.concatenate(patch_variances).mean(axis=0) + centres.var(axis=0)),
            )
            constant = std <= 1e-9 * np.abs(mean)
            means[platform], stds[platform] = mean.tolist(), np.where(constant, 1.0, std).tolist()
        return cls(means, stds)

    def lack(self, platform: str) -> str | None:
        """Why this platform's patches can't be scaled, if they can't."""
        if platform in self.mean:
            return None
        known = " and ".join(self.mean)
        return f"there is no channel scaling for {platform}, only for {known}: train on both platforms"

    def apply(self, pixels: np.ndarray, platforms: np.ndarray) -> np.ndarray:
        """(value - mean) / std, with nothing clipped."""
        names, which = np.unique(platforms, return_inverse=True)
        for name in names:
            if problem := self.lack(name):
                raise CloudhpcError(problem)
        mean, std = (np.array([table[name] for name in names], np.float32) for table in (self.mean, self.std))
        scaled = pixels - mean[which, :, None, None]
        scaled /= std[which, :, None, None]
        return scaled
