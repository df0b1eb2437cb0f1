"""What fetching asks of an archive."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import ClassVar, NamedTuple

from cloudhpc.sensors.region import Region, require_region
from cloudhpc.settings import Settings


class Remote(NamedTuple):
    address: str
    place: str  # within the output folder
    size: int  # in bytes; 0 if the archive doesn't say


@dataclass(frozen=True)
class Archive(Settings, ABC):
    """With the choices that narrow it, which are its fields."""

    size_tolerance: ClassVar = 0.0  # of the sizes that it lists

    region: Region = (-90, 90, -180, 180)
    night: bool = False

    def __post_init__(self) -> None:
        require_region(self.region)

    @abstractmethod
    def files(self, day: date) -> list[Remote]: ...

    @abstractmethod
    def download(self, remote: Remote, path: Path) -> None: ...

    def log_in(self) -> None:
        """Before the first download."""

    def fits(self, remote: Remote, size: int) -> bool:
        return size > 0 and (not remote.size or abs(size - remote.size) <= self.size_tolerance * remote.size)
