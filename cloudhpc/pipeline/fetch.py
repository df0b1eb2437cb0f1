"""an agency's archive -> satellite files"""

import logging
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from tqdm import tqdm

from cloudhpc.archives.archive import Archive, Remote
from cloudhpc.arguments import public
from cloudhpc.errors import CloudhpcError, WriteError, missing_extra, require
from cloudhpc.parallel.launcher import require_one_process
from cloudhpc.pipeline.summary import Summary
from cloudhpc.progress import Progress
from cloudhpc.sensors.reader import Failure
from cloudhpc.settings import PathArg, chosen
from cloudhpc.store.files import locked, replacing, writing

log = logging.getLogger(__name__)

ARCHIVES = {"modis": "ModisArchive", "goes": "GoesArchive"}
FIRST_DAY = date(2000, 1, 1)  # before either had data
CONNECTIONS = 8


@public
def fetch(
    sensor: str,
    start: str | date,
    end: str | date,
    out: PathArg,
    *,
    confirm: Callable[[], bool] = lambda: True,
    overwrite: bool = False,
    **choices: Any,
) -> Summary:
    """Download a sensor's files for the UTC days from `start` to `end` into `out`. Repeating the call resumes it.

    `choices` are region, platform, night and (for GOES) product. The size is logged, and then `confirm` is asked.
    """
    require_one_process("fetch")
    archive, days, folder = _archive(sensor).updated(chosen(None, choices)), _days(start, end), Path(out)
    remotes = [remote for some in _each("Searching", "day", partial(_search, archive), days) for remote in some]
    require(remotes, f"the archive has no such {sensor} files from {days[0]} to {days[-1]}")
    due = [remote for remote in remotes if not archive.fits(remote, _size(folder / remote.place))]
    summary, needed = Summary(len(remotes), len(remotes) - len(due)), sum(remote.size for remote in due)
    log.info(f"To download: {len(due):,} of {len(remotes):,} files, {tqdm.format_sizeof(needed, 'B')}")
    if not (due and confirm()):
        return summary
    archive.log_in()
    with locked(folder / ".fetch.lock", folder):
        free = shutil.disk_usage(folder).free
        require(needed <= free, f"{folder} has only {tqdm.format_sizeof(free, 'B')} free")
        for failure in _each("Downloading", "file", partial(_download, archive, folder, overwrite), due):
            summary.failed += [failure] if failure else []
            summary.used += not failure
    return summary


def _archive(sensor: str) -> Archive:
    require(sensor in ARCHIVES, f"sensor must be {' or '.join(ARCHIVES)}, not {sensor!r}")
    try:
        return getattr(import_module(f"cloudhpc.archives.{sensor}"), ARCHIVES[sensor])()
    except ModuleNotFoundError:
        raise CloudhpcError(missing_extra("fetching", "fetch")) from None


def _days(start: str | date, end: str | date) -> list[date]:
    try:
        first, last = (date.fromisoformat(f"{day:%F}" if isinstance(day, date) else day) for day in (start, end))
    except ValueError:
        raise CloudhpcError(f"days must be like 2019-07-01, not {start} to {end}") from None
    require(first <= last, f"the end, {last}, is before the start")
    first, last = max(first, FIRST_DAY), min(last, date.today() + timedelta(1))
    require(first <= last, f"there are no files from {start} to {end}")
    return [first + timedelta(number) for number in range((last - first).days + 1)]


def _each(title: str, unit: str, work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    with ThreadPoolExecutor(CONNECTIONS) as pool, Progress(title, len(items), unit) as progress:
        for result in pool.map(work, items, buffersize=1000):
            progress.advance()
            yield result


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _search(archive: Archive, day: date) -> list[Remote]:
    try:
        return archive.files(day)
    except CloudhpcError:
        raise
    except Exception as error:  # each network library has errors of its own
        raise CloudhpcError(f"can't search the archive for {day}: {' '.join(str(error).split())[:300]}") from None


def _download(archive: Archive, folder: Path, overwrite: bool, remote: Remote) -> Failure | None:
    path = folder / remote.place
    if _size(path) and not overwrite:
        return Failure(str(path), "is here with another size than the archive's; --overwrite replaces it")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as aside:
            archive.download(remote, aside)
            require(archive.fits(remote, _size(aside)), "came with another size than the archive lists")
    except WriteError:
        raise
    except CloudhpcError as error:
        return Failure(remote.address, str(error))
    except Exception as error:  # its message can hold a signed address
        return Failure(remote.address, f"the download failed ({type(error).__name__})")
    return None
