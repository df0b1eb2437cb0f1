"""What commands print when they end."""

import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from cloudhpc.parallel.launcher import launched_rank

if TYPE_CHECKING:
    from cloudhpc.pipeline.summary import Summary
    from cloudhpc.studies.outputs import Result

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


def saved(result: "Result") -> None:
    if "against" in result.data.attrs:
        say(f"Of {result.data.against}, from {result.data.time_coverage_start} to {result.data.time_coverage_end}")
    say("The data are in {}, and the figure in {}".format(*result.files))


def trends(result: "Result") -> None:
    data = result.data
    found, tested = data["significant"].sum().item(), data["p_value"].count().item()
    say(f"{found:,} of {tested:,} trends in cells are significant, at a false-discovery rate of {data.fdr:g}")
    saved(result)


def neighbours(result: "Result") -> None:
    data = result.data
    if "share" in data:
        shares = (100 * data["share"]).to_pandas().rename_axis(index=None, columns="% in class")
        say(shares.assign(patches=data["scenes"].values).to_string(float_format="%.1f"))
    saved(result)


def evaluation(results: "dict[str, Result]", folder: Path) -> None:
    if "criteria" in results:
        say(results["criteria"].data.to_dataframe().to_string(index=False, float_format="%.3f"))
    if "k" in results:
        sweep = results["k"].data
        best = ", ".join(f"{name} {own.best_k}" for name, own in sweep.items() if "best_k" in own.attrs)
        say(f"Recommended k: {sweep.recommended_k} (by each score: {best})")
    if "compare" in results:
        say("The two models agree with ARI {ari:.3f} and AMI {ami:.3f}".format(**results["compare"].data.attrs))
    say(f"{folder} has the data and figures of: {', '.join(results)}")
