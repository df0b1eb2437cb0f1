"""A simulated atlas of many years, with planted frequencies, trends and transitions.

Each cell has a class every day. It follows `memory` from yesterday's, or is drawn afresh with the odds that keep
the cell at its planted frequencies.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cloudhpc.sensors.land import is_land
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.sensors.region import Region, width
from cloudhpc.sensors.sensor import COMMON_COLUMNS, Columns
from cloudhpc.store.atlas import open_atlas

DECADE = np.timedelta64(315_569_520, "s")
OVERPASSES = {"Terra": 10.5, "Aqua": 13.5}  # local hours


@dataclass(frozen=True)
class Climate:
    classes: int = 5
    region: Region = (5, 40, -160, -100)  # in cells of one degree
    start: str = "2003-01-01"
    stop: str = "2022-01-01"
    trend: float = 0.2  # the most that class 1 loses in a decade, over its mean. Class 2 gains those patches
    season: float = 0.25  # the amplitude, over the mean
    weather: float = 0.08  # the deviation of monthly anomalies, over the mean
    persistence: float = 0.6  # their correlation from month to month
    stay: float = 0.3  # the chances that a class is yesterday's, or the one after it
    advance: float = 0.1
    coverage: float = 0.3  # the chance that a platform sees an ocean cell on a day
    clear: float = 0.2  # the chance that it then sees too little cloud
    aqua_from: str = "2003-01-01"
    aqua_bias: float = 0.0  # the chance that Aqua gives the last class, whatever is there
    gaps: tuple[tuple[str, str], ...] = ()
    seed: int = 0
    model: str = "simulated"

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the cells, row by row from the south-west."""
        lat, lon = np.arange(*self.region[:2]) + 0.5, self.region[2] + np.arange(width(self.region)) + 0.5
        return lat.repeat(len(lon)), np.tile(lon, len(lat))

    def memory(self) -> np.ndarray:
        return self.stay * np.eye(self.classes) + self.advance * np.roll(np.eye(self.classes), 1, axis=1)

    def means(self) -> np.ndarray:
        """(cell, class). Each class has its own part of the region."""
        lat, lon = self.centres()
        phases = 2 * np.pi * np.arange(self.classes) / self.classes
        return (1 + 0.3 * np.cos(np.radians(6 * lon + 8 * lat)[:, None] + phases)) / self.classes

    def slopes(self) -> np.ndarray:
        """(cell, class), in a decade. They are strongest in the middle of the region, and 0 in its outer part."""
        lat, lon = self.centres()
        reach = np.hypot(*((one - one.mean()) / (np.ptp(one) + 1) for one in (lat, lon)))
        loss = self.trend * np.clip(2 - 5 * reach, 0, 1) * self.means()[:, 0]
        return np.pad(np.stack([-loss, loss], axis=1), ((0, 0), (0, self.classes - 2)))


def write(climate: Climate, folder: Path, examples: pd.DataFrame | None = None) -> None:
    """Each patch takes its cloud properties from one of the `examples` of its label."""
    random = np.random.default_rng([climate.seed, 1])
    examples = (_examples(climate.classes, random) if examples is None else examples).sort_values("label")
    firsts = examples["label"].searchsorted(np.arange(1, climate.classes + 2))
    sensor = Modis()
    properties = {name: examples[name].to_numpy() for name in examples if name.endswith(("_mean", "_fraction"))}
    identity = {"model": climate.model, "classes": climate.classes, "source": sensor.describe(), "data": "simulated"}
    with open_atlas(folder, identity, sensor.columns, COMMON_COLUMNS, overwrite=True) as atlas:
        for key, rows in _months(climate):
            cloudy = random.random(len(rows["label"])) >= climate.clear
            inside = (rows["time"] >= np.datetime64(climate.start)) & (rows["time"] < np.datetime64(climate.stop))
            seen, clear = ({name: rows[name][which & inside] for name in rows} for which in (cloudy, ~cloudy))
            picks = random.integers(firsts[seen["label"] - 1], firsts[seen["label"]])
            seen |= {name: values[picks] for name, values in properties.items()}
            atlas.add({"key": key, "status": "labelled", "patches": len(picks)}, seen, clear)


def _months(climate: Climate) -> Iterator[tuple[str, Columns]]:
    random, (lat, lon) = np.random.default_rng([climate.seed, 0]), climate.centres()
    days = np.arange(climate.start, climate.stop, dtype="datetime64[D]")
    means, slopes, k = climate.means(), climate.slopes(), climate.classes
    state, weather = random.integers(k, size=len(lat)), random.normal(size=means.shape)
    lon, coverage = (lon + 180) % 360 - 180, climate.coverage * ~is_land(lat, lon)
    for month in np.unique(days.astype("datetime64[M]")):
        weather = climate.persistence * weather + np.sqrt(1 - climate.persistence**2) * random.normal(size=means.shape)
        season = climate.season * np.cos(2 * np.pi * (month.astype(int) / 12 + np.arange(k) / k))
        anomalies = (season + climate.weather * (weather - weather.mean(axis=1, keepdims=True))) / k
        decades = (month + np.timedelta64(15, "D") - days[len(days) // 2]) / DECADE
        planted = means + anomalies + slopes * decades
        fresh = np.maximum(planted - planted @ climate.memory(), 0).cumsum(axis=1)
        ladder = (fresh / fresh[:, -1:] + np.arange(len(lat))[:, None]).ravel()
        parts = []
        for day in days[days.astype("datetime64[M]") == month]:
            chance = random.random(len(lat))
            state = (state + (chance >= climate.stay)) % k
            anew = np.flatnonzero(chance >= climate.stay + climate.advance)
            state[anew] = ladder.searchsorted(anew + random.random(len(anew))) % k
            if any(np.datetime64(first) <= day < np.datetime64(stop) for first, stop in climate.gaps):
                continue
            for platform, hour in list(OVERPASSES.items())[: 1 + (day >= np.datetime64(climate.aqua_from))]:
                seen = np.flatnonzero(random.random(len(lat)) < coverage)
                misled = random.random(len(seen)) < climate.aqua_bias * (platform == "Aqua")
                north, east = random.uniform(-0.49, 0.49, (2, len(seen)))
                parts.append(
                    {
                        "label": np.where(misled, k, state[seen] + 1),
                        "time": day + ((hour - lon[seen] / 15) * 3600).astype("timedelta64[s]"),
                        "lat": lat[seen] + north,
                        "lon": lon[seen] + east,
                        "platform": np.full(len(seen), platform),
                    }
                )
        if parts:
            yield str(month), {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _examples(classes: int, random: np.random.Generator) -> pd.DataFrame:
    """High cloud first."""
    labels = np.arange(1, classes + 1).repeat(1000)
    height = (labels - 1) / (classes - 1)
    thickness = np.exp(0.5 + 3 * (labels * 0.618 % 1) + random.normal(0, 0.3, len(labels)))
    radius = 28 - 16 * height + random.normal(0, 1.5, len(labels))
    return pd.DataFrame(
        {
            "label": labels,
            "cloud_fraction": random.uniform(0.3, 1, len(labels)),
            "cot_mean": thickness,
            "ctp_mean": 250 + 650 * height + random.normal(0, 35, len(labels)),
            "cer_mean": radius,
            "cwp_mean": 2 / 3 * thickness * radius,
            "ctt_mean": 220 + 65 * height + random.normal(0, 3, len(labels)),
            "emissivity_mean": 1 - np.exp(-thickness / 2),
        }
    )
