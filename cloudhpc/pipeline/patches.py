"""satellite files -> patch store"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cloudhpc.errors import CloudhpcError, require
from cloudhpc.parallel import queue
from cloudhpc.parallel.share import Share
from cloudhpc.pipeline.summary import Failure, Summary, attempt
from cloudhpc.progress import Progress
from cloudhpc.sensors.listing import Inputs, find
from cloudhpc.sensors.lottery import PILOT_GRANULES, Lottery, exact_limit, limit_for
from cloudhpc.sensors.sensor import Cut, Granule, Sensor
from cloudhpc.settings import PathArg, chosen
from cloudhpc.store.draft import Draft, open_draft

log = logging.getLogger(__name__)


def patches(
    inputs: Inputs,
    out: PathArg,
    *,
    sample: int | None = None,
    seed: int = 0,
    config: PathArg | None = None,
    overwrite: bool = False,
    **rules: Any,
) -> Summary:
    """Cut the inputs into the patch store `out`, or a seeded uniform `sample` of their patches.

    `rules` and the TOML file `config` set the sensor's patch rules. Under MPI, call it on every rank.
    """
    ranks = queue.start()

    def plan() -> Summary:
        require(sample is None or sample > 0, f"sample must be above 0, not {sample}")
        require(seed >= 0, f"seed must not be negative, not {seed}")
        values = chosen(config, rules)
        kind, paths = find(inputs, out)
        sensor = kind().updated(values).resolved(paths)
        granules = sensor.granules(paths)
        identity = {"source": sensor.describe(), "sample": sample, "seed": seed}
        with open_draft(Path(out), identity, sensor.columns, sensor.patch_shape(), overwrite) as draft:
            job = _Job(ranks, sensor, granules, draft, seed)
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


@dataclass(frozen=True)
class _Cutter:
    sensor: Sensor
    seed: int
    limit: float

    def start(self, _: Share) -> queue.Work:
        return self.cut_all

    def cut_all(self, granules: Sequence[Granule]) -> list[Cut | Failure]:
        return [attempt(self.cut, granule) for granule in granules]

    def cut(self, granule: Granule) -> Cut:
        lottery = Lottery(self.seed, granule.key, self.limit)
        cut = self.sensor.cut(granule, lottery)
        cut.columns["draw"] = lottery.draws[cut.picks]
        cut.dropped["not in the sample"] = int((lottery.draws >= self.limit).sum())
        return cut


class _Job:
    def __init__(self, ranks: queue.Queue, sensor: Sensor, granules: list[Granule], draft: Draft, seed: int) -> None:
        self.ranks, self.granules, self.draft = ranks, granules, draft
        self.cutter = partial(_Cutter, sensor, seed)
        self.summary = Summary(len(granules))

    def cut_below(self, limit: float) -> float:
        """Bring every granule's reach up to `limit`."""
        reach, _ = self.draft.progress()
        due = [granule for granule in self.granules if reach.get(granule.key, 0) < limit]
        self.summary = summary = Summary(
            len(self.granules), len(self.granules) - len(due), started=self.summary.started
        )
        # A sparse sample passes most granules at the cost of their mask alone, so they travel in groups.
        cuts = self.ranks.map(self.cutter(limit).start, due, largest_group=min(16, round(1 / limit)))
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
            limit = max(reach.values()) if reach else limit_for(sample, self._estimate_population())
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
        pilot, found = [self.granules[place] for place in order], 0
        with Progress("Sizing the archive", len(pilot), "granule") as progress:
            for cut in self.ranks.map(self.cutter(0.0).start, pilot, largest_group=16):
                found += 0 if isinstance(cut, Failure) else cut.dropped["not in the sample"]
                progress.advance()
        return found * len(self.granules) / max(len(pilot), 1)
