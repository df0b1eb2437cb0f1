"""satellite files and model -> atlas"""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from cloudhpc.arguments import public
from cloudhpc.errors import InputError
from cloudhpc.parallel import queue
from cloudhpc.parallel.devices import pick_device
from cloudhpc.pipeline.labeller import LARGEST_GROUP, Labelled, Labeller, sensor_of
from cloudhpc.pipeline.summary import Summary, skip_reason
from cloudhpc.progress import Progress
from cloudhpc.sensors.granules import Granule
from cloudhpc.sensors.listing import Inputs, find
from cloudhpc.sensors.paths import readable
from cloudhpc.sensors.reader import TIMEOUT, Failure, require_timeout
from cloudhpc.sensors.sensor import COMMON_COLUMNS
from cloudhpc.settings import PathArg, chosen
from cloudhpc.store.atlas import Atlas, finished, open_atlas
from cloudhpc.store.model import Model

log = logging.getLogger(__name__)


@public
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
        sensor = sensor_of(loaded, chosen(config, rules))
        granules = sensor.granules(find(inputs, out, type(sensor))[1])
        problems = [loaded.recipe.scaling.lack(platform) for platform in granules.platforms.unique().tolist()]
        if problems and all(problems):
            raise InputError(model, str(problems[0]))
        identity = {"model": loaded.digest, "classes": len(loaded.centroids), "source": sensor.describe()}
        with open_atlas(Path(out), identity, sensor.columns, COMMON_COLUMNS, overwrite) as atlas:
            due = granules.without(finished(Path(out)))
            summary = Summary(len(granules), len(granules) - len(due))
            log.info(f"To do: {len(due):,} of {len(granules):,} granules; ranks: {ranks.ranks}, on {target.type}")
            outcomes = ranks.map(partial(Labeller, loaded, sensor, device, timeout), due, LARGEST_GROUP)
            with Progress("Labelling", len(due), "granule") as progress:
                for granule, outcome in zip(due, outcomes, strict=True):
                    _record(granule, outcome, atlas, summary)
                    progress.advance(note=summary.note())
        return summary

    return ranks.lead(plan)


def _record(granule: Granule, outcome: Labelled | Failure, atlas: Atlas, summary: Summary) -> None:
    if isinstance(outcome, Failure):
        summary.failed.append(outcome)
        path, cause = map(readable, outcome)
        atlas.add({"key": granule.key, "path": path, "status": "failed", "reason": cause}, {}, {})
        return
    summary.count(outcome.count, outcome.dropped)
    status = {"status": "labelled"} if outcome.count else {"status": "skipped", "reason": skip_reason(outcome.dropped)}
    counts = {"patches": outcome.count, "clear": len(outcome.clear.get("row", ()))}
    atlas.add({"key": granule.key, "path": readable(granule.path), **status, **counts}, outcome.rows, outcome.clear)
