"""How classes vary in space and time: grid, trends, transitions and export.

Each takes atlases of one model, or CSV tables with AICCA's columns. `selection` has the fields of `Selection`:
region, start, end, platform, classes ("model" or "isccp"), against ("labelled" or "observed") and time_format.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from cloudhpc.analysis import export as tables
from cloudhpc.analysis.grid import write_grid
from cloudhpc.analysis.properties import PROPERTIES
from cloudhpc.analysis.record import PERIODS, open_record
from cloudhpc.analysis.transitions import Lag, find_transitions
from cloudhpc.analysis.trends import find_trends
from cloudhpc.arguments import public
from cloudhpc.errors import require
from cloudhpc.figures import flows, frequencies
from cloudhpc.sensors.listing import Inputs
from cloudhpc.settings import PathArg
from cloudhpc.studies.outputs import Result
from cloudhpc.studies.planning import planned


@public
def grid(
    atlas: Inputs,
    out: PathArg,
    *,
    period: str = "month",
    resolution: float = 1.0,
    show: Sequence[int] = (),
    figure: PathArg | None = None,
    overwrite: bool = False,
    **selection: Any,
) -> Result:
    """Class frequencies and cloud properties for each day, month, season or year, in cells of `resolution` degrees.

    The figure maps the classes in `show`, by default the commonest.
    """
    require(period in PERIODS, f"period must be one of {', '.join(PERIODS)}, not {period!r}")
    source, wanted, study = planned(
        "grid", atlas, selection, overwrite, show=show, period=period, resolution=resolution
    )

    def write(path: Path) -> None:
        with open_record(source, wanted, list(PROPERTIES)) as record:
            write_grid(record, record.cells(resolution), period, path, study.attributes())

    return study.result(out, write, frequencies.distribution, figure, show=list(show))


@public
def trends(
    atlas: Inputs,
    out: PathArg,
    *,
    resolution: float = 1.0,
    confidence: float = 0.95,
    fdr: float = 0.05,
    show: Sequence[int] = (),
    figure: PathArg | None = None,
    overwrite: bool = False,
    **selection: Any,
) -> Result:
    """Each class's trend in each cell and in the whole region, in percent of its mean.

    Intervals are at the level `confidence`, and discoveries at the false-discovery rate `fdr`.
    """
    require(0 < confidence < 1 and 0 < fdr < 1, f"confidence and fdr must be between 0 and 1, not {confidence}, {fdr}")
    settings: dict[str, Any] = {"resolution": resolution, "confidence": confidence, "fdr": fdr}
    source, wanted, study = planned("trends", atlas, selection, overwrite, show=show, **settings)

    def compute() -> xr.Dataset:
        with open_record(source, wanted) as record:
            return find_trends(record, record.cells(resolution), confidence, fdr)

    return study.result(out, study.saving(compute), frequencies.trends, figure, show=list(show))


@public
def transitions(
    atlas: Inputs,
    out: PathArg,
    *,
    lag: str = "1d",
    tolerance: str | None = None,
    resolution: float = 1.0,
    show: Sequence[int] = (),
    figure: PathArg | None = None,
    overwrite: bool = False,
    **selection: Any,
) -> Result:
    """How often each class is followed by each other in the same cell, a `lag` later, beside what chance gives.

    The `tolerance` is a quarter of the lag by default. The lag "next" pairs consecutive visits.
    """
    delay = Lag.parse(lag, tolerance)
    source, wanted, study = planned(
        "transitions", atlas, selection, overwrite, show=show, lag=delay.wording, resolution=resolution
    )

    def compute() -> xr.Dataset:
        with open_record(source, wanted) as record:
            data = find_transitions(record, record.cells(resolution), delay)
        advice = "try another --lag or --tolerance, or a coarser --resolution"
        require(data["count"].any(), f"no cell was seen again at this lag ({delay.wording}); {advice}")
        return data

    return study.result(out, study.saving(compute), flows.transitions, figure, show=list(show))


@public
def export(atlas: Inputs, out: PathArg, *, overwrite: bool = False, **selection: Any) -> Path:
    """Write the columns of the published AICCA tables, to a .csv, .csv.gz or .nc file."""
    path = Path(out)
    require(path.name.endswith((".csv", ".csv.gz", ".nc")), f"{path}: --out must end in .csv, .csv.gz or .nc")
    source, wanted, study = planned("export", atlas, selection, overwrite)

    def write(aside: Path) -> None:
        with open_record(source, wanted, tables.COLUMNS) as record:
            if path.suffix == ".nc":
                tables.write_points(record, aside, study.attributes())
            else:
                tables.write_csv(record, aside, compressed=path.suffix == ".gz")

    study.produce(path, write)
    return path
