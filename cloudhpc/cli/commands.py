"""Each command calls the public function of its name."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import cloudhpc
from cloudhpc.cli import display, studies
from cloudhpc.cli.options import Device, Model, Overwrite, SampleSeed, Store

APP_STYLE: dict[str, Any] = {"add_completion": False, "pretty_exceptions_enable": False, "rich_markup_mode": None}
app = typer.Typer(no_args_is_help=True, **APP_STYLE)
app.add_typer(studies.app)

Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Files, folders, quoted globs or @list.txt.")]
Config = Annotated[Path | None, Option(help="A TOML file of settings.")]
Region = Annotated[
    tuple[float, float, float, float] | None,
    Option(metavar="SOUTH NORTH WEST EAST", help="GOES: in degrees. By default the paper's, or the model's."),
]
Stride = Annotated[int | None, Option(help="Pixels between patches. By default the size.")]
Feature = Annotated[str | None, Option(help="Overrides the run's setting of that name.")]
Timeout = Annotated[float, Option(help="Seconds after which reading a granule counts as hung.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"cloudhpc {cloudhpc.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Cloud classes from satellite archives, without human labels: patches, train, cluster, label, report."""


@app.command()
def fetch(
    sensor: Annotated[str, Argument(help="modis or goes.")],
    start: Annotated[str, Option(help="The first day, in UTC, such as 2019-07-01.")],
    out: Annotated[Path, Option(help="The folder to fill.")],
    end: Annotated[str | None, Option(help="The last day. By default the first.")] = None,
    region: Annotated[
        tuple[float, float, float, float] | None,
        Option(metavar="SOUTH NORTH WEST EAST", help="In degrees. By default the globe, or for GOES the paper's."),
    ] = None,
    platform: Annotated[str | None, Option(help="Terra, Aqua, or GOES-16 and its like.")] = None,
    product: Annotated[str | None, Option(help="GOES: CODF by default, or COD2KMF, CMIPF-C13 and so on.")] = None,
    night: Annotated[bool, Option("--night", help="Also take what was seen in the dark.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the size.")] = False,
    yes: Annotated[bool, Option("--yes", help="Don't ask first, as it does on a terminal.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace files whose size is wrong.")] = False,
) -> None:
    """Download satellite files from NASA or NOAA. It shows the size first, and resumes."""
    choices: dict[str, Any] = {"region": region, "platform": platform, "product": product, "night": night}

    def confirm() -> bool:
        return not dry_run and (yes or not sys.stdin.isatty() or typer.confirm("Download them?"))

    summary = cloudhpc.fetch(sensor, start, end or start, out, confirm=confirm, overwrite=overwrite, **choices)
    if summary.used or summary.failed:
        display.summary(summary, "downloaded", f"The files are in {out}", "Files")
    raise typer.Exit(summary.exit_status)


@app.command()
def patches(
    inputs: Inputs,
    out: Annotated[Path, Option(help="The patch store to write.")],
    sample: Annotated[int | None, Option(help="Keep a uniform random sample of this many patches.")] = None,
    seed: SampleSeed = 0,
    size: Annotated[int | None, Option(help="A patch's side, in the input's pixels.")] = None,
    stride: Stride = None,
    stored_size: Annotated[int | None, Option(help="The side to which patches are area-averaged.")] = None,
    min_cloud_fraction: Annotated[float | None, Option(help="MODIS: 0.3 by default.")] = None,
    region: Region = None,
    site: Annotated[tuple[float, float] | None, Option(metavar="LAT LON", help="GOES: the fixed crop.")] = None,
    crops: Annotated[int | None, Option(help="GOES: random crops in each scene.")] = None,
    variable: Annotated[str | None, Option(help="GOES and arrays: which one to read from each file.")] = None,
    layout: Annotated[str | None, Option(help="Arrays: yx, nyx, cyx, yxc, ncyx or nyxc.")] = None,
    config: Config = None,
    timeout: Timeout = 120,
    overwrite: Overwrite = False,
) -> None:
    """Cut granules, arrays or images into a patch store. Runs under MPI too."""
    rules: dict[str, Any] = {"size": size, "stride": stride, "stored_size": stored_size, "variable": variable}
    rules |= {"min_cloud_fraction": min_cloud_fraction, "region": region, "site": site, "crops": crops}
    summary = cloudhpc.patches(
        inputs,
        out,
        sample=sample,
        seed=seed,
        config=config,
        timeout=timeout,
        overwrite=overwrite,
        layout=layout,
        **rules,
    )
    display.summary(summary, "cut", f"{out} holds {summary.patches:,} patches")
    raise typer.Exit(summary.exit_status)


@app.command()
def train(
    method: Annotated[str, Argument(help="ricc, dino or deepcluster.")],
    store: Store,
    out: Annotated[Path, Option(help="The run folder.")],
    preset: Annotated[str, Option(help="paper has the published sizes; small trains in minutes.")] = "paper",
    epochs: Annotated[int | None, Option(help="Passes over the store.")] = None,
    steps: Annotated[int | None, Option(help="The length in steps instead.")] = None,
    batch_size: Annotated[int | None, Option(help="Patches in a step, over all ranks.")] = None,
    classes: Annotated[int | None, Option(help="DeepCluster: how many to learn.")] = None,
    backbone: Annotated[str | None, Option(help="DINO and DeepCluster: a timm architecture.")] = None,
    rotate: Annotated[bool | None, Option(help="DINO and DeepCluster: turn each view at random.")] = None,
    precision: Annotated[str | None, Option(help="fp32, fp16 or bf16. By default from the device.")] = None,
    init: Annotated[str | None, Option(help="Start from a timm model name, or a file of weights.")] = None,
    seed: Annotated[int | None, Option(help="Decides the first weights and the batches.")] = None,
    config: Config = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a network on a patch store. Runs under srun, mpirun or torchrun too, and resumes."""
    settings: dict[str, Any] = {"epochs": epochs, "steps": steps, "batch_size": batch_size, "seed": seed}
    settings |= {"classes": classes, "backbone": backbone, "rotate": rotate, "precision": precision, "init": init}
    cloudhpc.train(method, store, out, preset=preset, config=config, device=device, overwrite=overwrite, **settings)
    display.say(f"The run is in {out}")


@app.command()
def cluster(
    store: Store,
    run: Annotated[Path, Option(help="A run folder.")],
    out: Annotated[Path, Option(help="The model file to write.")],
    k: Annotated[int | None, Option("-k", help="The number of classes. By default the paper's.")] = None,
    algorithm: Annotated[str | None, Option(help="ward, kmeans or (for DeepCluster) prototypes.")] = None,
    feature: Feature = None,
    max_patches: Annotated[int, Option(help="A larger store is sampled.")] = 75_000,
    seed: SampleSeed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Find classes among a store's patches, and save them as a model."""
    model = cloudhpc.cluster(
        store,
        run,
        out,
        k=k,
        algorithm=algorithm,
        feature=feature,
        max_patches=max_patches,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    sizes = model.class_sizes
    display.say(f"{out} has {len(sizes)} classes of {sizes.min():,} to {sizes.max():,} patches, from {sizes.sum():,}")


@app.command()
def embed(
    store: Store,
    out: Annotated[Path, Option(help="The NetCDF file to write.")],
    run: Annotated[Path | None, Option(help="A run folder.")] = None,
    model: Annotated[Path | None, Option(help="A model file instead, which gives labels too.")] = None,
    feature: Feature = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Write each patch's features, with its metadata."""
    cloudhpc.embed(store, out, run=run, model=model, feature=feature, device=device, overwrite=overwrite)
    display.say(f"The features are in {out}")


@app.command()
def label(
    inputs: Inputs,
    model: Model,
    out: Annotated[Path, Option(help="The atlas folder.")],
    region: Region = None,
    stride: Stride = None,
    config: Config = None,
    device: Device = None,
    timeout: Timeout = 120,
    overwrite: Overwrite = False,
) -> None:
    """Label an archive into an atlas. Runs under MPI too, and resumes."""
    summary = cloudhpc.label(
        inputs,
        model,
        out,
        config=config,
        device=device,
        timeout=timeout,
        overwrite=overwrite,
        region=region,
        stride=stride,
    )
    display.summary(summary, "labelled", f"Added {summary.patches:,} patches to {out}")
    raise typer.Exit(summary.exit_status)


@app.command()
def doctor() -> None:
    """Report versions, MPI and devices, and check each kernel on each device."""
    findings = cloudhpc.doctor()
    for finding in findings:
        display.say(f"{finding.status:<8}{finding.subject}: {finding.detail}")
    raise typer.Exit(2 if any(finding.status == "FAILED" for finding in findings) else 0)


@app.command()
def demo(
    sensor: Annotated[str, Option(help="modis trains RICC; goes trains DINO and DeepCluster.")] = "modis",
    out: Annotated[Path | None, Option(help="Where the files go. By default demo/SENSOR.")] = None,
    ranks: Annotated[int, Option(min=1, help="MPI ranks.")] = 2,
) -> None:
    """Run the whole chain on a simulated archive, and draw the result."""
    outcomes = cloudhpc.demo(out, sensor=sensor, ranks=ranks)
    display.say("\nThese data are simulated, not satellite observations.")
    for outcome in outcomes:
        display.say(
            f"\n{outcome.method}: on {outcome.patches:,} patches of held-out granules, the classes match "
            f"the planted ones with an adjusted Rand index of {outcome.agreement:.2f} (1 is perfect, 0 is chance).\n"
            f"Atlas:   {outcome.atlas}\nFigure:  {outcome.figure}\n"
            + "\n".join(f"Report:  {path}" for path in outcome.reports)
        )
