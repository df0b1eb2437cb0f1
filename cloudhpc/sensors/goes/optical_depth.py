"""What cloud optical depth's quality flags mean, in both their layouts.

No flag of mere degradation rejects a pixel: newer files set two of them on every cloud.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cloudhpc.sensors.goes.product import Variable

NOT_DAY = 1  # the one bit that both layouts share


class Depth(NamedTuple):
    values: np.ndarray  # 0 where clear, and NaN where the retrieval is missing
    night: bool
    twilight: bool


class OpticalDepth:
    def __init__(self, depth: Variable, quality: Variable) -> None:
        self.depth, self.quality = depth, quality
        meanings, values = quality.text("flag_meanings").split(), quality.numbers("flag_values")
        masks = quality.numbers("flag_masks")
        if not len(meanings) == len(masks) == len(values):
            raise KeyError("DQF doesn't have one mask and value for each meaning")
        # A meaning whose value is 0 names the absence of a condition.
        self.conditions = [flag for flag in zip(meanings, masks, values, strict=True) if flag[2]]

    def crops(self, corners: np.ndarray, size: int) -> Iterator[Depth]:
        return map(self._interpret, self.depth.crops(corners, size), self.quality.crops(corners, size))

    def _interpret(self, stored: np.ndarray, flags: np.ndarray) -> Depth:
        values = self.depth.decode(stored)
        known = flags != self.quality.numbers("_FillValue", np.nan)[0]
        if flags.dtype.kind == "f":  # as xarray decodes them
            known, flags = known & ~np.isnan(flags), np.nan_to_num(flags).astype(np.int64)

        def flagged(word: str) -> np.ndarray:
            found = np.zeros(flags.shape, bool)
            for meaning, mask, value in self.conditions:
                if word in meaning:
                    found |= flags & mask == value
            return found & known

        np.putmask(values, flagged("clear"), 0)  # older files have fill there
        return Depth(values, bool(((flags & NOT_DAY != 0) & known).any()), bool(flagged("twilight").any()))
