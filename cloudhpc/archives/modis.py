"""NASA's MOD021KM and MOD06_L2, found and authorised through earthaccess.

earthaccess.download isn't used, as it has no timeout.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Literal

import earthaccess
from earthaccess.exceptions import LoginAttemptFailure, LoginStrategyUnavailable
from requests.adapters import HTTPAdapter, Retry

from cloudhpc.archives.archive import Archive, Remote
from cloudhpc.errors import CloudhpcError, require
from cloudhpc.sensors.modis.names import pair
from cloudhpc.sensors.paths import Paths
from cloudhpc.sensors.region import width

PREFIXES = {"Terra": "MOD", "Aqua": "MYD"}
COLLECTION = "6.1"
SECONDS_OF_SILENCE = 120
RETRY = Retry(5, backoff_factor=1, status_forcelist=(429, 500, 502, 503, 504), raise_on_status=False)


@dataclass(frozen=True)
class ModisArchive(Archive):
    size_tolerance: ClassVar = 0.06  # a listed MB may be 10^6 or 2^20 bytes

    platform: Literal["Terra", "Aqua"] | None = None

    @cached_property
    def auth(self) -> earthaccess.Auth:
        return earthaccess.Auth()

    def files(self, day: date) -> list[Remote]:
        """Whole pairs, of the newest processing, in NASA's own tree."""
        prefixes, found = [PREFIXES[self.platform]] if self.platform else PREFIXES.values(), {}
        for product in (prefix + suffix for prefix in prefixes for suffix in ("021KM", "06_L2")):
            for granule in self._search(product, day):
                if self.night or granule["umm"].get("DataGranule", {}).get("DayNightFlag") != "Night":
                    for link in granule.data_links("https"):
                        place = f"{product}/{day:%Y/%j}/{link.rpartition('/')[2]}"
                        found[link] = Remote(link, place, round(granule.size * 2**20))
        # A search also returns the granule that ends as its day starts.
        pairs = (one.paths[:2] for one in pair(Paths.of(found)) if one.key.startswith(f"{day:%Y%j}"))
        return [found[link] for links in pairs if all(links) for link in links]

    def _search(self, product: str, day: date) -> Any:
        query = earthaccess.DataGranulesQuery(self.auth).short_name(product).version(COLLECTION).temporal(day, day)
        query.session = self._session()
        south, north, west, east = self.region
        if width(self.region) == 360:
            return query.bounding_box(-180, south, 180, north).get()
        return query.bounding_box((west + 180) % 360 - 180, south, 180 - (180 - east) % 360, north).get()

    def _session(self) -> Any:
        session: Any = self.auth.get_session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=RETRY))
        session.get = partial(session.get, timeout=SECONDS_OF_SILENCE)
        return session

    def log_in(self) -> None:
        for strategy in ("environment", "netrc"):
            try:
                with suppress(LoginStrategyUnavailable):
                    self.auth.login(strategy)
                    return
            except LoginAttemptFailure as error:
                raise CloudhpcError(" ".join(str(error).split())) from None
        raise CloudhpcError(
            "NASA needs an Earthdata login: set EARTHDATA_TOKEN, or add urs.earthdata.nasa.gov to ~/.netrc"
        )

    def download(self, remote: Remote, path: Path) -> None:
        with self._session() as session, session.get(remote.address, stream=True) as response:
            # Not the library's message: after a redirect, its address holds a signature.
            require(response.ok, f"the server answered {response.status_code} {response.reason}")
            require("html" not in response.headers.get("Content-Type", ""), "got a web page; check the Earthdata login")
            with path.open("wb") as file:
                file.writelines(response.iter_content(2**20))
