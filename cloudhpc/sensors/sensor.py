"""What the pipeline asks of a sensor."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from cloudhpc.errors import require
from cloudhpc.sensors.granules import Granule, Granules
from cloudhpc.sensors.lottery import Lottery
from cloudhpc.sensors.paths import Paths
from cloudhpc.settings import Settings

Columns = dict[str, np.ndarray]
MOST_GIB, COLUMN_BYTES = 32, 512  # a MODIS granule gives 0.014 GiB; and a patch's metadata, roughly

COMMON_COLUMNS = {
    "time": "datetime64[ms]",
    **dict.fromkeys(["lat", "lon"], "float32"),
    **dict.fromkeys(["platform", "granule"], "str"),
    **dict.fromkeys(["row", "col"], "int32"),
    **dict.fromkeys(["cloud_fraction", "sensor_zenith", "solar_zenith"], "float32"),
}


@dataclass
class Cut:
    """A granule's patches."""

    pixels: np.ndarray  # (patch, channel, y, x), float32
    columns: Columns = field(default_factory=dict)
    picks: np.ndarray = field(default_factory=lambda: np.empty(0, int))  # places among those screened in
    clear: Columns = field(default_factory=dict)  # patches that fail only by having too little cloud
    dropped: dict[str, int] = field(default_factory=dict)  # patches left out, by reason

    @classmethod
    def empty(cls, dropped: dict[str, int]) -> Self:
        return cls(np.empty((0, 0, 0, 0), np.float32), dropped=dropped)


@dataclass(frozen=True)
class Sensor(Settings, ABC):
    """A sensor with its patch rules, which are its fields. Stores and models carry them."""

    name: ClassVar[str]
    file_names: ClassVar[str]  # a regular expression. Names alone decide: an archive has millions of files
    columns: ClassVar[dict[str, str]]  # name: dtype
    # The rules that say which patches are taken, and not what they hold. A model serves any values of these.
    placement: ClassVar[tuple[str, ...]]

    @abstractmethod
    def granules(self, paths: Paths) -> Granules:
        """Sorted by key."""

    @abstractmethod
    def cut(self, granule: Granule, lottery: Lottery | None = None) -> Cut:
        """Patches for a store; without a lottery, all that are to be labelled. Raises InputError."""

    def cut_drawn(self, seed: int, limit: float, granule: Granule) -> Cut:
        """The patches whose draws are under `limit`, with those draws."""
        lottery = Lottery(seed, granule.key, limit)
        cut = self.cut(granule, lottery)
        cut.columns["draw"] = lottery.draws[cut.picks]
        cut.dropped["not in the sample"] = int((lottery.draws >= limit).sum())
        return cut

    @abstractmethod
    def patch_shape(self) -> tuple[int, int, int]: ...

    @abstractmethod
    def channel_names(self) -> list[str]: ...

    def units(self) -> str:
        return ""

    def require_room(self, count: int) -> None:
        """For the patches of one granule."""
        gib = count * (4 * math.prod(self.patch_shape()) + COLUMN_BYTES) / 2**30
        require(
            gib <= MOST_GIB,
            f"a granule would give {count:,} patches, or {gib:,.0f} GiB; the limit is {MOST_GIB}. Raise the stride",
        )

    def conditioned(self, values: np.ndarray) -> np.ndarray:
        """What is done, in place, to physical values before they are area-averaged."""
        return values

    def resolved(self, paths: Paths) -> Self:
        """With every rule that depends on the files filled in."""
        return self

    def describe(self) -> dict[str, Any]:
        """The `source` that stores, runs and models record."""
        return {"sensor": self.name, "rules": asdict(self), "channels": self.channel_names(), "units": self.units()}
