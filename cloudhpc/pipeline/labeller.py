"""Granules to labelled rows, on one rank."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from cloudhpc.errors import require
from cloudhpc.parallel.devices import pick_device
from cloudhpc.parallel.share import Share
from cloudhpc.pipeline.embedder import Classifier, Embedder
from cloudhpc.sensors.granules import Granule
from cloudhpc.sensors.reader import Failure, Reader
from cloudhpc.sensors.registry import restore
from cloudhpc.sensors.sensor import Columns, Sensor
from cloudhpc.store.model import Model

LARGEST_GROUP = 8  # granules whose patches share batches; only a group's last batch is padded


@dataclass
class Labelled:
    rows: Columns
    clear: Columns
    dropped: dict[str, int]
    count: int


def sensor_of(model: Model, rules: Mapping[str, Any]) -> Sensor:
    """With those of its rules changed that only say which patches are taken."""
    sensor = restore(model.recipe.source)
    for name in rules:
        require(name in sensor.placement, f"this model lets only {', '.join(sensor.placement)} be set, not {name}")
    return sensor.updated(rules)


class Labeller:
    def __init__(self, model: Model, sensor: Sensor, device: str | None, timeout: float, share: Share) -> None:
        self.reader = Reader(sensor.cut, timeout, share.threads)
        if share.threads:
            torch.set_num_threads(share.threads)
        target = pick_device(device, share.local_rank)
        if target.type == "cuda":
            torch.cuda.set_device(target)
        self.scaling = model.recipe.scaling
        self.embedder = Embedder(model.recipe, model.weights, target)
        self.classifier = Classifier(model, target)

    def __call__(self, granules: Sequence[Granule]) -> list[Labelled | Failure]:
        outcomes: list[Labelled | Failure] = []

        def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            cuts = self.reader([granule for granule in granules if not self.scaling.lack(granule.platform)])
            for granule in granules:
                problem = self.scaling.lack(granule.platform)
                cut = Failure(granule.path, problem) if problem else next(cuts)
                if isinstance(cut, Failure):
                    outcomes.append(cut)
                    continue
                outcomes.append(Labelled(cut.columns, cut.clear, cut.dropped, len(cut.pixels)))
                yield cut.pixels, np.full(len(cut.pixels), granule.platform)

        # Nothing is read back until the group ends, so a GPU computes while the next granule is decoded.
        for features in self.embedder.features(pieces()):
            self.classifier.add(self.classifier.scaled(features))
        labels = self.classifier.columns() if self.classifier.batches else {}
        start = 0
        for place, outcome in enumerate(outcomes):
            if isinstance(outcome, Labelled) and outcome.count:
                own, start = slice(start, start + outcome.count), start + outcome.count
                outcome.rows |= {name: values[own] for name, values in labels.items()}
                if not outcome.rows["label"].all():
                    outcomes[place] = Failure(granules[place].path, "has values so large that the network overflows")
        return outcomes
