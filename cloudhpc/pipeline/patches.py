"""satellite files -> patch store"""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cloudhpc.arguments import public
from cloudhpc.errors import CloudhpcError, require
from cloudhpc.parallel import queue
from cloudhpc.parallel.share import Share
from cloudhpc.pipeline.summary import Summary
from cloudhpc.progress import Progress
from cloudhpc.sensors.granules import Granules
from cloudhpc.sensors.listing import Inputs, find
from cloudhpc.sensors.lottery import PILOT_GRANULES, exact_limit, limit_for
from cloudhpc.sensors.reader import TIMEOUT, Failure, Reader, require_timeout
from cloudhpc.sensors.sensor import Sensor
from cloudhpc.settings import PathArg, chosen, require_seed
from cloudhpc.store.draft import Draft, open_draft

log = logging.getLogger(__name__)


@public
def patches(
    inputs: Inputs,
    out: PathArg,
    *,
    sample: int | None = None,
    seed: int = 0,
    config: PathArg | None = None,
    timeout: float = TIMEOUT,
    overwrite: bool = False,
    **rules: Any,
) -> Summary:
    """Cut the inputs into the patch store `out`, or a seeded uniform `sample` of their patches.

    `rules` and the TOML file `config` set the sensor's patch rules. A granule fails if it takes over `timeout`
    seconds to read. Under MPI, call it on every rank. SIGTERM or SIGUSR1 makes it commit and raise `Stopped`.
    """
    ranks = queue.start()

    def plan() -> Summary:
        require(sample is None or sample > 0, f"sample must be above 0, not {sample}")
        require_seed(seed)
        require_timeout(timeout)
        values = chosen(config, rules)
        kind, paths = find(inputs, out)
        sensor = kind().updated(values).resolved(paths)
        granules = sensor.granules(paths)
        identity = {"source": sensor.describe(), "sample": sample, "seed": seed}
        with open_draft(Path(out), identity, sensor.columns, sensor.patch_shape(), overwrite) as draft:
            job = _Job(ranks, sensor, granules, draft, seed, timeout)
            limit = job.cut_below(1.0) if sample is None else job.cut_sample(sample)
            summary = job.summary
            summary.patches = draft.finish(Path(out), identity, limit)
        if not summary.patches and summary.exit_status != 2:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in summary.dropped.most_common())
            failure = (
                f"; {len(summary.failed):,} failed, such as {': '.join(summary.failed[0])}" if summary.failed else ""
            )
            raise CloudhpcError(
                f"no patch passes the rules, so {out} was not written (squares: {reasons or 'none'}){failure}"
            )
        if sample and 0 < summary.patches < sample:
            log.warning(f"The inputs hold only {summary.patches:,} patches, so the store has them all")
        return summary

    return ranks.lead(plan)


def _start_cutting(sensor: Sensor, seed: int, timeout: float, limit: float, share: Share) -> queue.Work:
    reader = Reader(partial(sensor.cut_drawn, seed, limit), timeout, share.threads)
    return lambda granules: list(reader(granules))


class _Job:
    def __init__(
        self, ranks: queue.Queue, sensor: Sensor, granules: Granules, draft: Draft, seed: int, timeout: float
    ) -> None:
        self.ranks, self.granules, self.draft = ranks, granules, draft
        self.cutter = partial(_start_cutting, sensor, seed, timeout)
        self.summary = Summary(len(granules))

    def cut_below(self, limit: float) -> float:
        """Bring every granule's reach up to `limit`."""
        due = self.granules.without(self.draft.reaching(limit))
        self.summary = summary = Summary(
            len(self.granules), len(self.granules) - len(due), started=self.summary.started
        )
        log.info(f"To do: {len(due):,} of {len(self.granules):,} granules; ranks: {self.ranks.ranks}")
        # A sparse sample passes most granules at the cost of their mask alone, so they travel in groups.
        cuts = self.ranks.map(partial(self.cutter, limit), due, largest_group=min(16, round(1 / limit)))
        with Progress("Cutting", len(due), "granule") as progress:
            for granule, cut in zip(due, cuts, strict=True):
                if isinstance(cut, Failure):
                    summary.failed.append(cut)
                else:
                    self.draft.add(granule.key, limit, cut.pixels, cut.columns)
                    summary.count(len(cut.pixels), cut.dropped)
                progress.advance(note=summary.note())
        return limit

    def cut_sample(self, sample: int) -> float:
        """Cut until `sample` patches are held, and return the limit that keeps just those."""
        reach, draws = self.draft.progress()
        if len(draws) >= sample:
            limit = exact_limit(sample, draws)
        else:
            limit = reach or limit_for(sample, self._estimate_population())
        while True:
            self.cut_below(limit)
            _, draws = self.draft.progress()
            held = int(np.searchsorted(draws, limit))
            if held >= sample:
                return exact_limit(sample, draws)
            if limit == 1:
                return limit
            limit = limit_for(sample, held / limit)

    def _estimate_population(self) -> float:
        order = np.random.default_rng(0).permutation(len(self.granules))[:PILOT_GRANULES]
        pilot, found = self.granules.take(order), 0
        with Progress("Sizing the archive", len(pilot), "granule") as progress:
            for cut in self.ranks.map(partial(self.cutter, 0.0), pilot, largest_group=16):
                found += 0 if isinstance(cut, Failure) else cut.dropped["not in the sample"]
                progress.advance()
        return found * len(self.granules) / max(len(pilot), 1)
