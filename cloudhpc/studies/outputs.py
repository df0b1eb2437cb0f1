"""What the analysis commands share: saving a Dataset and its figure, and never over other work."""

import hashlib
import json
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr
from matplotlib.figure import Figure

from cloudhpc.errors import InputError, require
from cloudhpc.figures.style import FORMATS, save_figure, styled
from cloudhpc.parallel.launcher import require_one_process
from cloudhpc.settings import PathArg, require_same
from cloudhpc.store.files import claiming, replacing, write_json
from cloudhpc.store.journal import MANIFEST
from cloudhpc.store.netcdf import SUFFIXES, provenance, write_netcdf

log = logging.getLogger(__name__)


class Result(NamedTuple):
    data: xr.Dataset
    figure: Figure
    files: tuple[Path, Path]  # where the two were saved


@dataclass(frozen=True)
class Study:
    """One command, on these files and with these settings."""

    command: str
    inputs: list[Path]
    settings: Mapping[str, Any]
    overwrite: bool

    def __post_init__(self) -> None:
        require_one_process(self.command)

    def attributes(self) -> dict[str, str]:
        return provenance(self.command, self.settings)

    def is_due(self, path: Path, **more: Any) -> bool:
        """False if this very work is there already. Any other is refused, unless it is to be overwritten."""
        if path.suffix == ".parquet" or any((folder / MANIFEST).exists() for folder in path.resolve().parents):
            raise InputError(path, "would spoil an atlas. Choose another --out")
        if self.overwrite or not path.exists():
            return True
        try:
            stored = json.loads(_stamp(path).read_bytes())
        except (OSError, ValueError):
            stored = {}
        if stored.pop("file", None) != _fingerprint([path]):
            raise InputError(path, "already exists. Choose another name, or add --overwrite")
        require_same(path, stored, self._identity(more), "--figure" if path.suffix in FORMATS else "--out")
        return False

    def produce(self, path: Path, write: Callable[[Path], object], **more: Any) -> None:
        """`more` are settings of this file alone."""
        if not self.is_due(path, **more):
            log.info(f"{path} is already up to date")
            return
        identity = self._identity(more)
        with claiming(path, apart_from=self.inputs):
            with replacing(path) as aside:
                write(aside)
            write_json(_stamp(path), identity | {"file": _fingerprint([path])})

    def saving(self, compute: Callable[[], xr.Dataset]) -> Callable[[Path], None]:
        return lambda path: write_netcdf(compute().assign_attrs(self.attributes()), path)

    def result(
        self,
        out: PathArg,
        write: Callable[[Path], None],
        draw: Callable[..., Figure],
        figure: PathArg | None = None,
        **looks: Any,
    ) -> Result:
        """The figure is drawn from the saved data, and from its `looks`. By default it is a PNG beside them."""
        path, picture = Path(out), Path(figure or Path(out).with_suffix(".png"))
        require(path.suffix in SUFFIXES, f"{path}: {self.command} writes NetCDF, so --out must end in .nc")
        require(picture.suffix in FORMATS, f"{picture}: a figure's name must end in one of {', '.join(FORMATS)}")
        self.is_due(picture, **looks)
        self.produce(path, write)
        data = xr.open_dataset(path, engine="netcdf4", decode_timedelta=False)
        with styled():
            drawn = draw(data, **looks)
        self.produce(picture, lambda aside: save_figure(drawn, aside, picture.suffix), **looks)
        return Result(data, drawn, (path, picture))

    def _identity(self, more: Mapping[str, Any]) -> dict[str, Any]:
        identity = {"command": self.command, "the inputs' fingerprint": _fingerprint(self.inputs)}
        return json.loads(json.dumps({**identity, **self.settings, **more}, default=str))


def _stamp(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def _fingerprint(paths: Iterable[Path]) -> str:
    facts = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:12]
