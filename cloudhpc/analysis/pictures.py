"""A store's patches as images."""

import numpy as np
import torch

from cloudhpc.errors import require
from cloudhpc.methods.views import resized
from cloudhpc.sensors.goes.cutter import COD
from cloudhpc.store.patches import PatchStore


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
