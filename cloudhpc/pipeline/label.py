"""satellite files and model -> atlas"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from cloudhpc.errors import InputError, require
from cloudhpc.parallel import queue
from cloudhpc.parallel.devices import pick_device
from cloudhpc.parallel.share import Share
from cloudhpc.pipeline.embedder import Classifier, Embedder
from cloudhpc.pipeline.summary import Summary, skip_reason
from cloudhpc.progress import Progress
from cloudhpc.sensors.granules import Granule
from cloudhpc.sensors.listing import Inputs, find
from cloudhpc.sensors.reader import TIMEOUT, Failure, Reader, require_timeout
from cloudhpc.sensors.registry import restore
from cloudhpc.sensors.sensor import COMMON_COLUMNS, Columns, Sensor
from cloudhpc.settings import PathArg, chosen
from cloudhpc.store.atlas import Atlas, finished, open_atlas
from cloudhpc.store.model import Model

log = logging.getLogger(__name__)

LARGEST_GROUP = 8  # granules whose patches share batches; only a group's last batch is padded


def label(
    inputs: Inputs,
    model: PathArg,
    out: PathArg,
    *,
    config: PathArg | None = None,
    device: str | None = None,
    timeout: float = TIMEOUT,
    overwrite: bool = False,
    **rules: Any,
) -> Summary:
    """Label the inputs' patches into the atlas `out`. Repeating the call does only what is missing.

    The model's patch rules apply. `rules` and the TOML file `config` may change those that only say which
    patches are taken, such as the region. A granule fails if it takes over `timeout` seconds to read.
    Under MPI, call it on every rank. SIGTERM or SIGUSR1 makes it commit and raise `Stopped`.
    """
    ranks = queue.start()

    def plan() -> Summary:
        require_timeout(timeout)
        loaded, target = Model.load(model), pick_device(device)
        sensor, values = restore(loaded.recipe.source), chosen(config, rules)
        for name in values:
            require(name in sensor.placement, f"this model lets only {', '.join(sensor.placement)} be set, not {name}")
        sensor = sensor.updated(values)
        granules = sensor.granules(find(inputs, out, type(sensor))[1])
        problems = [loaded.recipe.scaling.lack(platform) for platform in granules.platforms.unique().tolist()]
        if problems and all(problems):
            raise InputError(model, str(problems[0]))
        identity = {"model": loaded.digest, "classes": len(loaded.centroids), "source": sensor.describe()}
        with open_atlas(Path(out), identity, sensor.columns, COMMON_COLUMNS, overwrite) as atlas:
            due = granules.without(finished(Path(out)))
            summary = Summary(len(granules), len(granules) - len(due))
            log.info(f"To do: {len(due):,} of {len(granules):,} granules; ranks: {ranks.ranks}, on {target.type}")
            outcomes = ranks.map(partial(_Labeller, loaded, sensor, device, timeout), due, LARGEST_GROUP)
            with Progress("Labelling", len(due), "granule") as progress:
                for granule, outcome in zip(due, outcomes, strict=True):
                    _record(granule, outcome, atlas, summary)
                    progress.advance(note=summary.note())
        return summary

    return ranks.lead(plan)


@dataclass
class _Labelled:
    rows: Columns
    clear: Columns
    dropped: dict[str, int]
    count: int


def _record(granule: Granule, outcome: _Labelled | Failure, atlas: Atlas, summary: Summary) -> None:
    if isinstance(outcome, Failure):
        summary.failed.append(outcome)
        atlas.add({"key": granule.key, "path": outcome.path, "status": "failed", "reason": outcome.cause}, {}, {})
        return
    summary.count(outcome.count, outcome.dropped)
    status = {"status": "labelled"} if outcome.count else {"status": "skipped", "reason": skip_reason(outcome.dropped)}
    counts = {"patches": outcome.count, "clear": len(outcome.clear.get("row", ()))}
    atlas.add({"key": granule.key, "path": granule.paths[0], **status, **counts}, outcome.rows, outcome.clear)


class _Labeller:
    """One rank's work."""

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

    def __call__(self, granules: Sequence[Granule]) -> list[_Labelled | Failure]:
        outcomes: list[_Labelled | Failure] = []

        def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            cuts = self.reader([granule for granule in granules if not self.scaling.lack(granule.platform)])
            for granule in granules:
                problem = self.scaling.lack(granule.platform)
                cut = Failure(granule.path, problem) if problem else next(cuts)
                if isinstance(cut, Failure):
                    outcomes.append(cut)
                    continue
                outcomes.append(_Labelled(cut.columns, cut.clear, cut.dropped, len(cut.pixels)))
                yield cut.pixels, np.full(len(cut.pixels), granule.platform)

        # Nothing is read back until the group ends, so a GPU computes while the next granule is decoded.
        for features in self.embedder.features(pieces()):
            self.classifier.add(features)
        labels = self.classifier.columns() if self.classifier.batches else {}
        start = 0
        for place, outcome in enumerate(outcomes):
            if isinstance(outcome, _Labelled) and outcome.count:
                own, start = slice(start, start + outcome.count), start + outcome.count
                outcome.rows |= {name: values[own] for name, values in labels.items()}
                if not outcome.rows["label"].all():
                    outcomes[place] = Failure(granules[place].path, "has values so large that the network overflows")
        return outcomes
