"""NOAA's ABI level-2 files, in anonymous S3. A file has the whole disk, so the region picks satellites and scans."""

import re
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import s3fs
from pyorbital.astronomy import sun_zenith_angle

from cloudhpc.archives.archive import Archive, Remote
from cloudhpc.errors import require
from cloudhpc.sensors.goes import names
from cloudhpc.sensors.goes.cutter import TWILIGHT, Goes
from cloudhpc.sensors.region import Region, lattice

# longitude: the satellite there, the day of its relief, and the next one
STATIONS = {-75.2: (16, date(2025, 4, 7), 19), -137.2: (17, date(2023, 1, 4), 18)}
HORIZON = 81  # degrees from the point under a satellite
HALF_A_SCAN = timedelta(minutes=5)
SUN_SLACK = 3  # degrees, for the lattice's coarseness and the length of a scan


@dataclass(frozen=True)
class GoesArchive(Archive):
    region: Region = Goes.region
    platform: str | None = None  # by default the one with the better view
    product: str = "CODF"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(re.fullmatch(r"GOES-\d\d", self.platform or "GOES-16"), "platform must be like GOES-16")
        require(re.fullmatch(r"[A-Z0-9]+(-C\d\d)?", self.product), "product must be like CODF or CMIPF-C13")

    @cached_property
    def storage(self) -> Any:
        return s3fs.S3FileSystem(anon=True, use_listings_cache=False, skip_instance_cache=True)

    def files(self, day: date) -> list[Remote]:
        product, _, band = self.product.partition("-")
        bucket = f"noaa-goes{self._satellite(day)}"
        listed = self.storage.find(f"{bucket}/ABI-L2-{product}/{day:%Y/%j}", detail=True)
        scans = names.by_product(address for address in listed if f"{band}_G" in address).values()
        return [
            Remote(scan.path, f"ABI-L2-{product}/{day:%Y/%j}/{Path(scan.path).name}", listed[scan.path]["size"])
            for some in scans
            for scan in some
            if self.night or self._sunlit(datetime.strptime(scan.key[:13], "%Y%j%H%M%S") + HALF_A_SCAN)
        ]

    def download(self, remote: Remote, path: Path) -> None:
        self.storage.get_file(remote.address, str(path))

    def _satellite(self, day: date) -> int:
        if self.platform:
            return int(self.platform[-2:])
        lat, lon = map(np.radians, lattice(self.region, 20, 20))
        cosines = {station: np.cos(lat) * np.cos(lon - np.radians(station)) for station in STATIONS}
        station = max(cosines, key=lambda station: cosines[station].clip(0).mean())
        require(cosines[station].max() > np.cos(np.radians(HORIZON)), f"no GOES sees the region {self.region}")
        first, relief, second = STATIONS[station]
        return first if day < relief else second

    def _sunlit(self, time: datetime) -> bool:
        lat, lon = np.broadcast_arrays(*lattice(self.region, 90, 180))
        return bool(sun_zenith_angle(time, lon, lat).min() <= TWILIGHT + SUN_SLACK)
