"""From findings to one HTML text. Jinja escapes every name, and the script only ever sets text."""

import base64
import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import cloudhpc
from cloudhpc.analysis.properties import PROPERTIES, short
from cloudhpc.figures import classes, flows, frequencies, maps
from cloudhpc.figures.style import class_colour, save_figure, styled
from cloudhpc.progress import Progress

if TYPE_CHECKING:
    from cloudhpc.analysis.sample import Sample

MOST_MAPPED = 20_000  # their thumbnails make one image, and WebP's are at most 16,383 pixels wide
THUMBNAIL = 96
MOST_SUCCESSORS = 8
SCREEN_DPI = 130


@dataclass
class Findings:
    sample: "Sample | None" = None
    census: xr.Dataset | None = None
    transitions: xr.Dataset | None = None
    trends: xr.Dataset | None = None
    no_trends: str | None = None  # why


def render(title: str, sources: list[str], findings: Findings) -> str:
    census, sample, moves = findings.census, findings.sample, findings.transitions
    labels = census["label"].values if census else np.arange(1, sample.source.k + 1 if sample else 1)
    contents: dict[str, Any] = {"title": title, "sources": sources, "version": cloudhpc.__version__}
    contents |= {"census": census, "no_trends": findings.no_trends, "lag": moves.lag if moves else None}
    with styled(), Progress("Drawing", len(labels), "class") as progress:
        contents["classes"], contents["overview"] = [], {}
        for label in labels.tolist():
            contents["classes"].append(_about(label, findings))
            progress.advance()
        if census and classes.has_heights(census):
            contents["overview"]["The classes over the ISCCP boxes"] = _figure(classes.isccp(census))
        if sample:
            contents["overview"]["How the classes merge"] = _add_patches(contents, sample)
        if moves and moves["count"].any():
            contents["overview"]["Transitions between classes"] = _figure(flows.transitions(moves))
    loader = jinja2.PackageLoader("cloudhpc.page", ".")
    return jinja2.Environment(loader=loader, autoescape=True).get_template("report.html").render(contents)


def _about(label: int, findings: Findings) -> dict[str, Any]:
    about: dict[str, Any] = {"label": label, "name": f"class {label}", "colour": class_colour(label)}
    census, trends, moves = findings.census, findings.trends, findings.transitions
    if census is None or moves is None:
        return about
    own, after = census.sel(label=label), moves.sel(label=label)
    about |= {"name": own["label_name"].item(), "share": own["class_frequency"].item()}
    about["map"] = _map(census, lambda axes: frequencies.draw_frequency(axes, census, label), f"% of {census.against}")
    about["properties"] = [
        (name, units.replace("um", "µm").replace("g m-2", "g/m²").strip("1"), mean, own[f"{key}_std"].item())
        for column, (name, units) in PROPERTIES.items()
        if (key := f"class_{short(column)}") in own and math.isfinite(mean := own[key].item())
    ]
    table = after[["count", "probability", "expected", "next_name"]].to_dataframe().query("count > 0")
    about["successors"] = [
        row._asdict() | {"label": row.Index, "colour": class_colour(row.Index)}
        for row in table.nlargest(MOST_SUCCESSORS, "count").itertuples()
    ]
    if trends:
        change = "Change over the record (% of the mean)"
        about["trend"] = _map(trends, lambda axes: frequencies.draw_change(axes, trends, label), change)
        about["trend_key"], figure = frequencies.change_key(trends), Figure(figsize=(6, 2.2))
        frequencies.draw_series(figure.subplots(), trends, label)
        about["series"], about["rate"] = _figure(figure), frequencies.regional_trend(trends, label)
    return about


def _add_patches(contents: dict[str, Any], sample: "Sample") -> str:
    """Adds the galleries and the t-SNE map. Returns the dendrogram."""
    from cloudhpc.analysis import portraits

    gallery, table = portraits.gallery(sample), sample.mapped().to_dataframe()
    for about in contents["classes"]:
        if about["label"] in gallery["label"]:
            own = gallery.sel(label=about["label"])
            for kind, patch, picture in zip(*(own[name].values for name in ("kind", "patch", "picture")), strict=True):
                if patch != portraits.NONE:
                    about.setdefault(kind, []).append(
                        (_picture(picture, 90), f"{table['granule'][patch]}, patch {patch}")
                    )
    pictures, across = sample.pictures.of(sample.indices, THUMBNAIL), math.ceil(math.sqrt(len(sample)))
    side, padded = pictures.shape[1], np.zeros((across**2, *pictures.shape[1:]), np.uint8)
    padded[: len(pictures)] = pictures
    sheet = padded.reshape(across, across, side, side, -1).swapaxes(1, 2).reshape(across * side, across * side, -1)
    places = [
        f"{lat:.2f}°, {lon:.2f}°" * math.isfinite(lat) for lat, lon in zip(table["lat"], table["lon"], strict=True)
    ]
    contents["sheet"], contents["shown"] = _picture(sheet, 75), sample.pictures.shown
    contents["points"] = {
        **{name: table[name].tolist() for name in ("label", "granule")},
        **{axis: table[f"map_{axis}"].round(3).tolist() for axis in "xy"},
        "patch": table.index.tolist(),
        "time": table["time"].dt.strftime("%Y-%m-%d %H:%M UTC").fillna("").tolist(),
        "place": places,
        "colours": [class_colour(label) for label in range(sample.source.k + 1)],
        "across": across,
        "side": side,
    }
    return _figure(classes.dendrogram(portraits.tree(sample.source.model)))


def _map(data: xr.Dataset, draw: Callable[[Axes], Any], meaning: str) -> str:
    figure = Figure(figsize=(6, min(5.5 * maps.proportion(maps.extent_of(data)), 4.5) + 1))
    figure.colorbar(draw(figure.subplots()), label=meaning, location="bottom", shrink=0.6, aspect=30)
    return _figure(figure)


def _figure(figure: Figure) -> str:
    save_figure(figure, buffer := io.BytesIO(), ".webp", SCREEN_DPI, pil_kwargs={"quality": 90, "method": 2})
    return _address(buffer)


def _picture(pixels: np.ndarray, quality: int) -> str:
    Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).save(
        buffer := io.BytesIO(), "webp", quality=quality
    )
    return _address(buffer)


def _address(buffer: io.BytesIO) -> str:
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"
