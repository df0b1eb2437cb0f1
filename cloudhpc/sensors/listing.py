"""From INPUT arguments to the files of one sensor."""

import glob
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from cloudhpc.errors import CloudhpcError, InputError, require
from cloudhpc.sensors.registry import SENSORS
from cloudhpc.sensors.sensor import Sensor
from cloudhpc.settings import PathArg, read_text

log = logging.getLogger(__name__)

Inputs = PathArg | Sequence[PathArg]


def find(inputs: Inputs, output: PathArg, sensor: type[Sensor] | None = None) -> tuple[type[Sensor], list[str]]:
    """The sensor, recognised from the files unless given, and its files' absolute paths."""
    arguments = [os.fspath(one) for one in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    require(arguments, "no input was given")
    paths = dict.fromkeys(_Lister().expand(arguments))
    paths.pop(os.path.abspath(output), None)  # a store may lie among the arrays it was cut from
    found = next((kind for kind in SENSORS.values() if any(map(kind.recognises, paths))), None)
    where = ", ".join(arguments[:3]) + (" and the rest" if len(arguments) > 3 else "")
    if found is None:
        raise CloudhpcError(f"found no MODIS or GOES files, arrays or images in {where}")
    if sensor not in (None, found):
        assert sensor
        raise CloudhpcError(f"the model is for the {sensor.name} sensor, but {where} holds {found.name} files")
    wanted = sorted(filter(found.recognises, paths))
    if ignored := len(paths) - len(wanted):
        example = next(path for path in paths if not found.recognises(path))
        log.info(f"Ignoring {ignored:,} files that the {found.name} reader doesn't use, such as {example}")
    return found, wanted


class _Lister:
    """Works on strings and never stats a recognised file, for the sake of shared file systems."""

    def __init__(self) -> None:
        self.seen_folders: set[tuple[int, int]] = set()

    def expand(self, arguments: Iterable[str]) -> Iterator[str]:
        for argument in arguments:
            if argument.startswith("@") and not os.path.exists(argument):
                yield from self._listed(argument[1:])
            else:
                yield from self._matching(argument)

    def _listed(self, listing: str) -> Iterator[str]:
        for number, line in enumerate(read_text(listing).splitlines(), start=1):
            entry = line.strip().strip('"')
            if not entry or entry.startswith("#"):
                continue
            if not glob.has_magic(entry) and any(kind.recognises(entry) for kind in SENSORS.values()):
                yield os.path.abspath(os.path.expanduser(entry))
                continue
            try:
                yield from self._matching(entry)
            except InputError as error:
                raise InputError(listing, f"line {number}: {error}") from None

    def _matching(self, pattern: str) -> Iterator[str]:
        pattern = os.path.expanduser(pattern)
        matches = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not matches:
            raise InputError(pattern, "matches no file" if glob.has_magic(pattern) else "no such file or folder")
        for path in map(os.path.abspath, matches):
            yield from self._inside(path) if os.path.isdir(path) else [path]

    def _inside(self, folder: str) -> Iterator[str]:
        status = Path(folder).stat()
        if (status.st_dev, status.st_ino) in self.seen_folders:  # links can form a loop
            return
        self.seen_folders.add((status.st_dev, status.st_ino))
        with os.scandir(folder) as entries:
            visible = sorted((entry.path, entry.is_dir()) for entry in entries if not entry.name.startswith("."))
        for path, is_folder in visible:
            yield from self._inside(path) if is_folder else [path]
