"""From INPUT arguments to the files of one sensor."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from cloudhpc.errors import CloudhpcError, InputError, require
from cloudhpc.sensors.paths import Paths
from cloudhpc.sensors.registry import SENSORS
from cloudhpc.sensors.sensor import Sensor
from cloudhpc.settings import PathArg, open_text, slash_advice
from cloudhpc.store.files import require_utf8

log = logging.getLogger(__name__)

Inputs = PathArg | Sequence[PathArg]
SATELLITE_FILES = (".hdf", ".nc")


def as_arguments(inputs: Inputs) -> list[str]:
    flat = isinstance(inputs, Iterable) and not isinstance(inputs, str) and getattr(inputs, "ndim", 1) == 1
    given: list[Any] = list(inputs) if flat else [inputs]  # type: ignore[arg-type]
    for one in given:
        require(isinstance(one, str | os.PathLike), f"inputs are paths of files or folders, not {type(one).__name__}")
    arguments = list(map(os.fspath, given))
    require(arguments, "no input was given")
    return arguments


def files_of(inputs: Inputs) -> list[Path]:
    """Each file once, sorted, for inputs that are not an archive's millions."""
    files = sorted({Path(path).resolve(): Path(path) for path in _Lister().expand(as_arguments(inputs))}.values())
    for folder in {file.parent for file in files}:
        require_utf8(folder)
    return files


def find(inputs: Inputs, output: PathArg, sensor: type[Sensor] | None = None) -> tuple[type[Sensor], Paths]:
    """The sensor, recognised from the files' names unless given, and its files' absolute paths, in no order."""
    arguments = as_arguments(inputs)
    # A store may lie among the arrays it was cut from.
    paths = Paths.of(filter(os.path.abspath(output).__ne__, _Lister().expand(arguments)))
    where = ", ".join(arguments[:3]) + (" and the rest" if len(arguments) > 3 else "")
    for found in SENSORS.values():
        if pc.any(wanted := paths.named(found.file_names)).as_py():
            break
    else:
        raise CloudhpcError(f"found no MODIS or GOES files, arrays or images in {where}")
    if sensor and sensor is not found:
        raise CloudhpcError(f"the model is for the {sensor.name} sensor, but {where} holds {found.name} files")
    if ignored := paths.where(pc.invert(wanted)):
        log.info(f"Ignoring {len(ignored):,} files that the {found.name} reader doesn't use, such as {ignored[0]}")
    return found, paths.where(wanted)


class _Lister:
    """Works on a stream of strings and never stats a satellite file, for the sake of shared file systems."""

    def __init__(self) -> None:
        self.seen_folders: set[tuple[int, int]] = set()

    def expand(self, arguments: Iterable[str]) -> Iterator[str]:
        for argument in arguments:
            if argument.startswith("@") and not os.path.exists(argument):
                yield from self._listed(argument[1:])
            else:
                yield from self._matching(argument)

    def _listed(self, listing: str) -> Iterator[str]:
        here = os.getcwd()
        with open_text(listing) as lines:
            for number, line in enumerate(lines, start=1):
                entry = line.strip().strip('"')
                if not entry or entry[0] == "#":
                    continue
                if entry.endswith(SATELLITE_FILES) and not (entry[0] == "~" or glob.has_magic(entry)):
                    yield entry if entry[0] == "/" else f"{here}/{entry}"
                    continue
                try:
                    yield from self._matching(entry)
                except InputError as error:
                    raise InputError(listing, f"line {number}: {error}{slash_advice(entry)}") from None

    def _matching(self, pattern: str) -> Iterator[str]:
        pattern, path = os.path.expanduser(pattern), None
        literal = os.path.lexists(pattern)
        for path in map(os.path.abspath, [pattern] if literal else glob.iglob(pattern, recursive=True)):
            is_folder = (literal or not path.endswith(SATELLITE_FILES)) and os.path.isdir(path)
            yield from self._inside(path) if is_folder else [path]
        if path is None:
            raise InputError(pattern, "matches no file" if glob.has_magic(pattern) else "no such file or folder")

    def _inside(self, top: str) -> Iterator[str]:
        folders = [top]
        while folders:
            status = os.stat(folder := folders.pop())
            if (status.st_dev, status.st_ino) in self.seen_folders:  # links can form a loop
                continue
            self.seen_folders.add((status.st_dev, status.st_ino))
            below = []
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name[0] == ".":
                        continue
                    if entry.is_dir(follow_symlinks=not entry.name.endswith(SATELLITE_FILES)):
                        below.append(entry.path)
                    else:
                        yield entry.path
            folders += sorted(below, reverse=True)
