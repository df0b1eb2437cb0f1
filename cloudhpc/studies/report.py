"""One page that shows every class."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from cloudhpc.analysis.census import take_census
from cloudhpc.analysis.properties import PROPERTIES
from cloudhpc.analysis.record import Unplaced, open_record
from cloudhpc.analysis.transitions import Lag, find_transitions
from cloudhpc.analysis.trends import find_trends, shortfall
from cloudhpc.arguments import public
from cloudhpc.errors import InputError, require
from cloudhpc.page.contents import MOST_MAPPED, Findings, render
from cloudhpc.sensors.listing import Inputs
from cloudhpc.settings import PathArg
from cloudhpc.studies.planning import planned


@public
def report(
    atlas: Inputs,
    out: PathArg,
    *,
    store: PathArg | None = None,
    model: PathArg | None = None,
    features: PathArg | None = None,
    title: str = "Cloud classes",
    resolution: float = 1.0,
    lag: str = "1d",
    tolerance: str | None = None,
    max_patches: int = 3000,
    seed: int = 0,
    channel: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    **selection: Any,
) -> Path:
    """Write one HTML file, which needs no network, with each class's map, properties, trend and transitions.

    With a patch `store` and the atlas's `model`, it also has each class's patches and the t-SNE map.
    `selection` is as for `grid`.
    """
    path, delay, sample = Path(out), Lag.parse(lag, tolerance), None
    require(path.suffix in (".html", ".htm"), f"{path}: --out must end in .html")
    require((store is None) == (model is None), "to show patches, give both --store and --model")
    require(max_patches <= MOST_MAPPED, f"a report maps at most {MOST_MAPPED:,} patches, not {max_patches:,}")
    if store and model:
        from cloudhpc.analysis.sample import Features, Sample  # here, so that a report without them needs no torch

        sample = Sample(Features(store, model, features, device), max_patches, seed, channel)
    settings: dict[str, Any] = {
        "title": title,
        "resolution": resolution,
        "lag": delay.wording,
        "max_patches": max_patches,
    }
    settings |= {"seed": seed, "channel": channel}
    also = sample.source.files[:2] if sample else []
    source, wanted, study = planned("report", atlas, selection, overwrite, also, **settings)
    if sample:
        require(wanted.classes == "model", "patches show the model's classes, so leave out --store or --classes isccp")
        if source.header and source.header["model"] != sample.source.model.digest:
            raise InputError(model, "is not the model that labelled this atlas")

    def write(aside: Path) -> None:
        findings = Findings(sample)
        with suppress(*[Unplaced] * bool(sample)), open_record(source, wanted, list(PROPERTIES)) as record:
            cells, findings.no_trends = record.cells(resolution), shortfall(record)
            findings.census, findings.transitions = take_census(record, cells), find_transitions(record, cells, delay)
            findings.trends = None if findings.no_trends else find_trends(record, cells)
        aside.write_text(render(title, source.names(), findings), encoding="utf-8")

    study.produce(path, write)
    return path
