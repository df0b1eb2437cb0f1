"""The start of every analysis of an atlas or table."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cloudhpc.analysis.cells import require_step
from cloudhpc.analysis.isccp import ISCCP_NAMES
from cloudhpc.analysis.selection import Selection
from cloudhpc.analysis.sources import Source, find_source
from cloudhpc.errors import require
from cloudhpc.sensors.listing import Inputs
from cloudhpc.settings import chosen
from cloudhpc.studies.outputs import Study


def planned(
    command: str,
    atlas: Inputs,
    selection: dict[str, Any],
    overwrite: bool,
    also: Sequence[Path] = (),
    show: Sequence[int] = (),
    **settings: Any,
) -> tuple[Source, Selection, Study]:
    """Checks all that can be checked before the long work. `also` are the command's other input files."""
    require_step(settings.get("resolution", 1))
    wanted, source = Selection().updated(chosen(None, selection)), find_source(atlas)
    require(not isinstance(show, int), f"show takes a list of classes, such as [{show}]")
    if source.header:
        last = len(ISCCP_NAMES) if wanted.classes == "isccp" else source.header["classes"]
        for label in show:
            require(0 <= label <= last, f"there is no class {label} to show; the classes are 1 to {last}")
    return source, wanted, Study(command, [*source.files, *also], asdict(wanted) | settings, overwrite)
