"""The analysis commands. Each passes its parameters, by name, to the public function of its name."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cloudhpc
from cloudhpc.cli import display
from cloudhpc.cli.options import Device, Model, Overwrite, SampleSeed, Store
from cloudhpc.errors import require

app = typer.Typer()

Atlas = Annotated[list[str], Argument(metavar="ATLAS...", help="Atlases of one model, or AICCA's CSV tables.")]
Out = Annotated[Path, Option(help="The NetCDF file to write.")]
Figure = Annotated[Path | None, Option(help="A .png, .pdf or .svg file. By default a PNG beside --out.")]
Show = Annotated[list[int] | None, Option(help="A class to draw; repeat it for more. By default the main eight.")]
Resolution = Annotated[float | None, Option(help="A cell's side, in degrees: 1 by default.")]
Region = Annotated[
    tuple[float, float, float, float] | None,
    Option(metavar="SOUTH NORTH WEST EAST", help="In degrees. A larger west crosses the date line."),
]
Start = Annotated[str | None, Option(help="The first year, month or day, such as 2003 or 2003-07-01.")]
End = Annotated[str | None, Option(help="The last year, month or day.")]
Platform = Annotated[str | None, Option(help="Only this one, such as Aqua.")]
Classes = Annotated[str | None, Option(help="model by default, or isccp for the nine ISCCP classes.")]
Against = Annotated[
    str | None, Option(help="labelled patches by default, or all observed ones with clear sky as class 0.")
]
TimeFormat = Annotated[str | None, Option(help="For a table whose times don't start with the year, as in '%d/%m/%Y'.")]
Lag = Annotated[str | None, Option(help="1d by default, or such as 3h, or next for consecutive visits.")]
Tolerance = Annotated[str | None, Option(help="By default a quarter of the lag, or 36h for next.")]
Features = Annotated[Path | None, Option(help="From `cloudhpc embed --model`, to save computing them again.")]
MaxPatches = Annotated[int, Option(help="A larger store is sampled.")]
Channel = Annotated[int | None, Option(help="The channel to picture, from 0.")]
OF_A_SITE = {"day", "model", "site", "features", "max_patches", "channel", "device"}


def _call(name: str, parameters: dict[str, Any]) -> Any:
    return getattr(cloudhpc, name)(**{key: value for key, value in parameters.items() if value is not None})


@app.command()
def evaluate(
    store: Store,
    model: Model,
    out: Annotated[Path, Option(help="The folder to fill.")],
    only: Annotated[
        list[str] | None,
        Option(help="k, criteria, map, compare, attention, gallery, dendrogram, isccp or domain; repeat it for more."),
    ] = None,
    k_range: Annotated[tuple[int, int] | None, Option(metavar="LEAST MOST", help="The k to sweep.")] = None,
    on: Annotated[str, Option(help="Sweep k on the features or on the t-SNE map.")] = "features",
    other: Annotated[Path | None, Option(help="Another model, to compare.")] = None,
    features: Features = None,
    max_patches: MaxPatches = 20_000,
    seed: SampleSeed = 0,
    channel: Channel = None,
    figure_format: Annotated[str, Option(help="png, pdf or svg.")] = "png",
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Judge a model's classes: the choice of k, five criteria, the t-SNE map, galleries and more."""
    display.evaluation(_call("evaluate", locals()), out)


@app.command()
def neighbors(
    store: Store,
    model: Model,
    out: Out,
    patch: Annotated[list[int] | None, Option(help="A patch's place in the store; repeat it for more.")] = None,
    scene: Annotated[list[str] | None, Option(help="A satellite file or array; repeat it for its partners.")] = None,
    labels: Annotated[Path | None, Option(help="Human labels: a CSV table, or C3ONTEXT's masks.")] = None,
    count: Annotated[int, Option(help="Neighbours of each.")] = 30,
    apart: Annotated[str, Option(help="The least time between a patch and its neighbours, such as 1d.")] = "0s",
    within: Annotated[str, Option(help="The most time between a label and its patch.")] = "15min",
    min_agreement: Annotated[float, Option(help="Leave out labels with less, from 0 to 1.")] = 0,
    time_format: TimeFormat = None,
    features: Features = None,
    channel: Channel = None,
    device: Device = None,
    figure: Figure = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the patches most like a patch, a scene, or the scenes that people have labelled."""
    display.neighbours(_call("neighbors", locals()))


@app.command()
def profiles(
    patches: Annotated[list[str], Argument(metavar="ATLAS...", help="Atlases, tables, or a file from neighbors.")],
    era5: Annotated[list[str], Option(help="ERA5's NetCDF: a file, folder or quoted glob; repeat it for more.")],
    out: Out,
    variables: Annotated[list[str] | None, Option("--variable", help="Such as clwc or sst. By default all.")] = None,
    within: Annotated[str | None, Option(help="The most time to ERA5's nearest. By default half its step.")] = None,
    resolution: Resolution = None,
    region: Region = None,
    start: Start = None,
    end: End = None,
    platform: Platform = None,
    classes: Classes = None,
    against: Against = None,
    time_format: TimeFormat = None,
    show: Show = None,
    figure: Figure = None,
    overwrite: Overwrite = False,
) -> None:
    """Match ERA5 to the patches: each class's profiles, and surface fields with their trend."""
    display.saved(_call("profiles", locals()))


@app.command()
def grid(
    atlas: Atlas,
    out: Out,
    period: Annotated[str, Option(help="day, month, season or year.")] = "month",
    resolution: Resolution = None,
    region: Region = None,
    start: Start = None,
    end: End = None,
    platform: Platform = None,
    classes: Classes = None,
    against: Against = None,
    time_format: TimeFormat = None,
    show: Show = None,
    figure: Figure = None,
    overwrite: Overwrite = False,
) -> None:
    """Grid class frequencies and cloud properties, as CF NetCDF with maps."""
    display.saved(_call("grid", locals()))


@app.command()
def trends(
    atlas: Atlas,
    out: Out,
    resolution: Resolution = None,
    confidence: Annotated[float, Option(help="The level of the intervals.")] = 0.95,
    fdr: Annotated[float, Option(help="The false-discovery rate, over all cells and classes.")] = 0.05,
    region: Region = None,
    start: Start = None,
    end: End = None,
    platform: Platform = None,
    classes: Classes = None,
    against: Against = None,
    time_format: TimeFormat = None,
    show: Show = None,
    figure: Figure = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit each class's trend in each cell, with intervals and false-discovery control."""
    display.trends(_call("trends", locals()))


@app.command()
def transitions(
    atlas: Annotated[list[str], Argument(metavar="ATLAS...", help="Atlases or tables; with --day, a patch store.")],
    out: Out,
    lag: Lag = None,
    tolerance: Tolerance = None,
    resolution: Resolution = None,
    region: Region = None,
    start: Start = None,
    end: End = None,
    platform: Platform = None,
    classes: Classes = None,
    against: Against = None,
    time_format: TimeFormat = None,
    show: Show = None,
    day: Annotated[str | None, Option(help="Follow a site over this day instead, such as 2020-02-02.")] = None,
    model: Annotated[Path | None, Option(help="With --day: a model file.")] = None,
    site: Annotated[
        tuple[float, float] | None, Option(metavar="LAT LON", help="With --day. By default the fixed crop's.")
    ] = None,
    features: Features = None,
    max_patches: Annotated[int | None, Option(help="With --day: patches on the map, 5,000 by default.")] = None,
    channel: Channel = None,
    device: Device = None,
    figure: Figure = None,
    overwrite: Overwrite = False,
) -> None:
    """Count which class follows which within cells, or follow a site through the t-SNE map over a day."""
    given = {name: value for name, value in locals().items() if value is not None}
    for name in given.keys() - {"atlas", "out", "figure", "overwrite"}:
        require(
            (name in OF_A_SITE) == bool(day), f"--{name.replace('_', '-')} {'is not for' if day else 'needs'} --day"
        )
    if day:
        require(model and len(atlas) == 1, "--day needs one patch store and a --model")
        given["store"] = given.pop("atlas")[0]
    display.saved(_call("site_path" if day else "transitions", given))


@app.command()
def export(
    atlas: Atlas,
    out: Annotated[Path, Option(help="A .csv, .csv.gz or .nc file.")],
    region: Region = None,
    start: Start = None,
    end: End = None,
    platform: Platform = None,
    classes: Classes = None,
    against: Against = None,
    time_format: TimeFormat = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the columns of the published AICCA tables."""
    display.say(f"The table is in {_call('export', locals())}")


@app.command()
def report(
    atlas: Atlas,
    out: Annotated[Path, Option(help="The HTML file to write.")],
    store: Annotated[Path | None, Option(help="A patch store, to show patches and the t-SNE map.")] = None,
    model: Annotated[Path | None, Option(help="The atlas's model, which --store needs.")] = None,
    features: Features = None,
    title: Annotated[str, Option(help="The page's heading.")] = "Cloud classes",
    resolution: Resolution = None,
    lag: Lag = None,
    tolerance: Tolerance = None,
    region: Region = None,
    start: Start = None,
    end: End = None,
    platform: Platform = None,
    classes: Classes = None,
    against: Against = None,
    time_format: TimeFormat = None,
    max_patches: MaxPatches = 3000,
    seed: SampleSeed = 0,
    channel: Channel = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Write one HTML page, which needs no network, with each class's patches, map, trend and transitions."""
    display.say(f"The report is in {_call('report', locals())}")
