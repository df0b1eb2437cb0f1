"""A model in memory, for notebooks: granules or arrays in, a data frame out."""

import logging
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike
from torch import Tensor

from cloudhpc.arguments import public
from cloudhpc.errors import InputError, require
from cloudhpc.parallel.devices import pick_device
from cloudhpc.parallel.share import Share
from cloudhpc.pipeline.embedder import Classifier, Embedder
from cloudhpc.pipeline.labeller import LARGEST_GROUP, Labeller, sensor_of
from cloudhpc.sensors.array_files import Stack
from cloudhpc.sensors.arrays import Arrays
from cloudhpc.sensors.listing import Inputs, find
from cloudhpc.sensors.reader import TIMEOUT, Failure
from cloudhpc.settings import PathArg, chosen
from cloudhpc.store.atlas import LABEL_COLUMNS
from cloudhpc.store.journal import rows_of, schema_of
from cloudhpc.store.model import Model

log = logging.getLogger(__name__)

ARRAY = "the array"
FAR = 10  # deviations, on average over a patch's channel


class LoadedModel:
    """What `load_model` returns."""

    classes: int
    sensor: str
    channels: list[str]
    units: str
    platforms: list[str]

    def __init__(self, model: Model, device: str | None) -> None:
        source = model.recipe.source
        self.classes, self.platforms = len(model.centroids), list(model.recipe.scaling.mean)
        self.sensor, self.channels, self.units = source["sensor"], source["channels"], source["units"]
        self._model, self._device = model, pick_device(device)

    def __repr__(self) -> str:
        return f"<{self._model.recipe.method} model of {self.classes} classes, for {' and '.join(self.platforms)}>"

    def label(self, inputs: Inputs, **rules: Any) -> pd.DataFrame:
        """The rows that `cloudhpc.label` would put in an atlas. A file that can't be read raises."""
        sensor = sensor_of(self._model, chosen(None, rules))
        granules = sensor.granules(find(inputs, "", type(sensor))[1])
        labeller, tables = Labeller(self._model, sensor, str(self._device), TIMEOUT, Share()), []
        for group in batched(granules, LARGEST_GROUP):
            for outcome in labeller(group):
                if isinstance(outcome, Failure):
                    raise InputError(*outcome)
                tables.append(outcome.rows)
        return _frame(LABEL_COLUMNS | sensor.columns, tables)

    def label_array(
        self, values: ArrayLike, *, platform: str | Sequence[str] | None = None, stride: int | None = None
    ) -> pd.DataFrame:
        """A row for each patch of (scene, channel, y, x) or (channel, y, x), in the model's `channels` and `units`.

        With one channel, its axis may be left out. Scenes of the size that a patch store holds are taken as they are,
        and any others are tiled and shrunk like a granule. A patch with a NaN or a masked value is left out.
        `platform` is that of all scenes, or of each.
        """
        model, stack, (channels, side, _) = self._model, self._stack(values), self._model.recipe.patch_shape
        platforms = self._platforms(platform, stack.shape[0])
        size = side if stack.shape[2:] == (side, side) else model.recipe.source["rules"]["size"]
        tiler = Arrays(channels=channels, size=size, stored_size=side).updated(chosen(None, {"stride": stride}))
        embedder, classifier = Embedder(model.recipe, model.weights, self._device), Classifier(model, self._device)
        sensor, tables, strays = sensor_of(model, {}), [], 0
        for start in stack.runs():
            cut = tiler.tile(stack, start, ARRAY, like=sensor)
            if len(cut.pixels):
                piece = cut.pixels, platforms[cut.columns["scene"]]
                strays += np.sum(np.abs(model.recipe.scaling.apply(*piece)).mean(axis=(2, 3)).max(axis=1) > FAR)
                for features in embedder.features([piece]):
                    classifier.add(classifier.scaled(features))
                tables.append(cut.columns | classifier.columns())
        rows = _frame(LABEL_COLUMNS | {name: Arrays.columns[name] for name in ("scene", "row", "col")}, tables)
        require(rows["label"].all(), f"{ARRAY} has values so large that the network overflows")
        if strays:
            log.warning(
                f"{strays:,} of {len(rows):,} patches lie over {FAR} deviations from the training data, so their "
                "labels mean little. Check the units and the channels' order, and give NaN for fill values"
            )
        return rows

    def _platforms(self, given: Any, scenes: int) -> np.ndarray:
        names = np.asarray(self.platforms[0] if given is None and len(self.platforms) == 1 else given, str)
        require(
            names.shape in ((), (scenes,)) and np.isin(names, self.platforms).all(),
            f"each platform has its own scaling, so give platform={' or '.join(map(repr, self.platforms))}, "
            "or one of those for each scene",
        )
        return np.broadcast_to(names, scenes)

    def _stack(self, values: Any) -> Stack:
        named = np.ravel(getattr(values, "coords", {}).get("channel", [])).tolist()
        if named != self.channels and set(named) == set(self.channels):
            raise InputError(ARRAY, f"must have its channels in the order {self.channels}")
        if isinstance(values, Tensor):
            values = values.detach().cpu().float()
        array = np.ma.filled(values.astype(np.float32), np.nan) if np.ma.isMaskedArray(values) else np.asarray(values)
        layouts = {4: "ncyx", 3: "cyx"} | ({3: "nyx", 2: "yx"} if len(self.channels) == 1 else {})
        if array.ndim not in layouts or array.dtype.kind not in "buif" or not array.size:
            raise InputError(ARRAY, f"is {array.dtype} {array.shape}, not numbers by (scene, channel, y, x)")
        return Stack(array, layouts[array.ndim], lazy=True)


@public
def load_model(path: PathArg, *, device: str | None = None) -> LoadedModel:
    """The file that `cluster` saved, ready to label granules and arrays on `device`: by default a GPU, if any."""
    return LoadedModel(Model.load(path), device)


def _frame(columns: dict[str, str], tables: list[dict[str, np.ndarray]]) -> pd.DataFrame:
    schema = schema_of(columns)
    return pa.Table.from_batches([rows_of(schema, table) for table in tables], schema).to_pandas()
