"""What commands print when they end."""

import time
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

import typer

from cloudhpc.parallel.launcher import launched_rank

if TYPE_CHECKING:
    from cloudhpc.pipeline.summary import Summary

MOST_FAILURES_SHOWN = 20


def say(text: str) -> None:
    if launched_rank() == 0:
        typer.echo(text)


def summary(result: "Summary", verb: str, headline: str, noun: str = "Granules") -> None:
    lines = [f"{headline} ({time.time() - result.started:,.1f} s)" if result.exit_status < 2 else "Every input failed"]
    lines += [f"{noun}: {result.granules:,}", f"  {verb}: {result.used:,}"]
    if result.earlier:
        lines.append(f"  already done: {result.earlier:,}")
    if result.skipped:
        lines.append(f"  skipped: {result.skipped.total():,} ({_by_reason(result.skipped)})")
    if result.failed:
        lines.append(f"  failed: {len(result.failed):,} (the next run tries them again)")
        paths = defaultdict(list)
        for path, cause in result.failed:
            paths[cause].append(path)
        shown = max(1, MOST_FAILURES_SHOWN // len(paths))
        for cause, alike in paths.items():
            lines += [f"    {path}: {cause}" for path in alike[:shown]]
            if len(alike) > shown:
                lines.append(f"    ... and {len(alike) - shown:,} more for the same cause")
    if result.dropped:
        lines.append(f"Squares left out: {_by_reason(result.dropped)}")
    say("\n".join(lines))


def _by_reason(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
