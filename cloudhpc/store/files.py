"""Writing that survives a kill, a full disk or a second job."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import cloudhpc
from cloudhpc.errors import InputError
from cloudhpc.settings import PathArg


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a hidden path to write, which takes the place of `path` once it is whole and on disk."""
    aside = path.with_name(f".{path.name}.tmp")
    try:
        yield aside
        _sync(aside)
        aside.replace(path)
        _sync(path.parent)
    finally:
        aside.unlink(missing_ok=True)


def require_writable(path: Path, apart_from: Iterable[PathArg | None]) -> None:
    """Before long work whose result is this one file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(path, "can't be written")
    if path.exists() and any(other and path.samefile(other) for other in apart_from):
        raise InputError(path, "is also an input. Choose another --out")


def _sync(path: Path) -> None:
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
        if any(entry.name not in ("_lock", f".{marker}.tmp") for entry in folder.iterdir()):
            raise InputError(folder, f"already holds other files (it has no {marker}). Choose another --out")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "_lock").acquire(timeout=0)
    except Timeout:
        raise InputError(folder, "is being written by another job") from None
    with lock:
        yield


def header(kind: str, version: int, **contents: Any) -> dict[str, Any]:
    return {"format": kind, "format_version": version, "cloudhpc_version": cloudhpc.__version__, **contents}


def parse_header(path: Path, text: str | bytes, kind: str, version: int) -> dict[str, Any]:
    try:
        found = dict(json.loads(text))
    except (ValueError, TypeError):
        found = {}
    if found.get("format") != kind:
        raise InputError(path, f"is not a cloudhpc {kind}")
    if found["format_version"] > version:
        raise InputError(path, f"was written by a newer cloudhpc ({found['cloudhpc_version']}); upgrade to read it")
    return found


def write_json(path: Path, contents: Mapping[str, Any]) -> None:
    with replacing(path) as aside:
        aside.write_text(json.dumps(contents, indent=2) + "\n")
