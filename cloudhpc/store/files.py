"""Writing that survives a kill, a full disk or a second job."""

import errno
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import cloudhpc
from cloudhpc.errors import InputError, WriteError, require
from cloudhpc.settings import PathArg

LOCK = "_lock"
MAKERS = {"patch store": "; `cloudhpc patches` makes one", "model": "; `cloudhpc cluster` makes one"}
REFUSALS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES, errno.EPERM}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write, which takes the place of `path` once it is whole and on disk."""
    aside = path.with_name(f".{path.name}.tmp")
    try:
        with writing(path):
            yield aside
            move(aside, path)
    finally:
        with suppress(OSError):
            aside.unlink()


def build_once(folder: Path, fill: Callable[[Path], object]) -> None:
    """The folder gets its name only when it is whole."""
    if not folder.exists():
        shutil.rmtree(aside := folder.with_suffix(".partial"), ignore_errors=True)
        fill(aside)
        aside.rename(folder)


def move(source: Path, target: Path) -> None:
    sync(source)
    source.replace(target)
    sync(target.parent)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Names the file when the disk refuses it. Libraries leave the name out, or raise errors of their own on top."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause: BaseException | None = error
        while cause:
            if isinstance(cause, OSError) and cause.errno in REFUSALS:
                raise WriteError(f"{path}: can't be written: {os.strerror(cause.errno)}") from None
            cause = cause.__context__
        raise


@contextmanager
def claiming(path: Path, apart_from: Iterable[PathArg | None] = ()) -> Iterator[None]:
    """Around long work whose result is this one file."""
    if path.is_dir():
        raise InputError(path, "is a folder, and this output is a file. Choose another --out")
    if path.exists() and any(other and path.samefile(other) for other in apart_from):
        raise InputError(path, "is also an input. Choose another --out")
    lock = path.with_name(f".{path.name}.lock")
    with locked(lock, path):
        try:
            yield
        finally:
            lock.unlink(missing_ok=True)


@contextmanager
def locked(lock: Path, output: Path) -> Iterator[None]:
    """The kernel holds the lock, so a killed job leaves none behind, except on a file system that has no flock."""
    require_utf8(output)
    try:
        with writing(output):
            lock.parent.mkdir(parents=True, exist_ok=True)
            held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(output, f"is being written by another job. If none is running, delete {lock}") from None
    with held:
        yield


def require_file(path: PathArg, kind: str) -> None:
    require(isinstance(path, str | os.PathLike), f"give the {kind}'s path, not a {type(path).__name__}")
    if not Path(path).is_file():
        raise InputError(path, f"is a folder, and a {kind} is a file" if Path(path).is_dir() else "no such file")


def require_utf8(path: Path) -> None:
    """Arrow and NetCDF encode every path as UTF-8, whatever the locale or the disk has."""
    if os.fsencode(path) != str(path).encode(errors="replace"):
        raise InputError(path, "has letters that are not read as UTF-8. Set PYTHONUTF8=1 or, failing that, rename it")


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def owning(folder: Path, marker: str) -> Iterator[None]:
    """Makes and locks an output folder. One that has other things in it, and no `marker`, is refused."""
    if folder.exists() and not (folder / marker).exists():
        if not folder.is_dir():
            raise InputError(folder, "is a file, and this output is a folder. Choose another --out")
        if any(entry.name not in (LOCK, f".{marker}.tmp") for entry in folder.iterdir()):
            raise InputError(folder, f"already holds other files (it has no {marker}). Choose another --out")
    with locked(folder / LOCK, folder):
        yield


def header(kind: str, version: int, **contents: Any) -> dict[str, Any]:
    return {"format": kind, "format_version": version, "cloudhpc_version": cloudhpc.__version__, **contents}


def parse_header(path: Path, text: str | bytes, kind: str, version: int) -> dict[str, Any]:
    try:
        found = dict(json.loads(text))
    except (ValueError, TypeError):
        found = {}
    if found.get("format") != kind:
        raise InputError(path, f"is not a cloudhpc {kind}{MAKERS.get(kind, '')}")
    if found["format_version"] > version:
        raise InputError(path, f"was written by a newer cloudhpc ({found['cloudhpc_version']}); upgrade to read it")
    return found


def write_json(path: Path, contents: Mapping[str, Any]) -> None:
    with replacing(path) as aside:
        aside.write_text(json.dumps(contents, indent=2) + "\n")
