"""AICCA's patch rules, applied to one granule at a time."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from cloudhpc.errors import InputError, require
from cloudhpc.sensors.granules import Granule, Granules
from cloudhpc.sensors.lottery import Lottery
from cloudhpc.sensors.modis import clouds, geolocation, names, radiances
from cloudhpc.sensors.modis.files import open_file
from cloudhpc.sensors.paths import Paths, readable
from cloudhpc.sensors.sensor import COMMON_COLUMNS, Cut, Sensor
from cloudhpc.sensors.squares import Squares, check_sizes


@dataclass(frozen=True)
class Modis(Sensor):
    name: ClassVar = "modis"
    file_names: ClassVar = names.PATTERN
    placement: ClassVar = ("stride", "min_cloud_fraction", "min_water_fraction")
    columns: ClassVar = COMMON_COLUMNS | dict.fromkeys(clouds.PROPERTIES, "float32")

    size: int = 128
    stride: int | None = None  # the size
    stored_size: int = 64
    min_cloud_fraction: float = 0.3
    min_water_fraction: float = 1.0
    terra_bands: tuple[int, ...] = (6, 7, 20, 28, 29, 31)
    aqua_bands: tuple[int, ...] = (5, 7, 20, 28, 29, 31)  # most of Aqua's band 6 detectors are dead

    def __post_init__(self) -> None:
        self.require_positive("size", "stride", "stored_size")
        check_sizes(self.size, self.stored_size)
        for name in ("min_cloud_fraction", "min_water_fraction"):
            require(0 <= getattr(self, name) <= 1, f"setting {name} must be from 0 to 1, not {getattr(self, name)}")
        require(len(self.terra_bands) == len(self.aqua_bands) > 0, "terra_bands and aqua_bands must be equally long")
        for bands in (self.terra_bands, self.aqua_bands):
            usable = set(bands) & set(radiances.DATASETS)
            require(len(usable) == len(bands), f"bands {bands} must be distinct, from 1 to 36, and not 13 or 14")

    def granules(self, paths: Paths) -> Granules:
        return names.pair(paths)

    def patch_shape(self) -> tuple[int, int, int]:
        return len(self.terra_bands), self.stored_size, self.stored_size

    def channel_names(self) -> list[str]:
        pairs = zip(self.terra_bands, self.aqua_bands, strict=True)
        return [f"band {terra}" + (f" ({aqua} on Aqua)" if aqua != terra else "") for terra, aqua in pairs]

    def units(self) -> str:
        return "W m-2 um-1 sr-1"

    def cut(self, granule: Granule, lottery: Lottery | None = None) -> Cut:
        radiance_path, cloud_path, geolocation_path = granule.paths
        prefix, bands = ("MOD", self.terra_bands) if granule.platform == "Terra" else ("MYD", self.aqua_bands)
        if not (radiance_path and cloud_path):
            missing = f"{prefix}06_L2 or {prefix}35_L2" if radiance_path else f"{prefix}021KM"
            raise InputError(granule.path, f"has no {missing} partner among the inputs")

        with open_file(cloud_path) as cloud:
            mask_only = names.is_mask_only(cloud_path)
            mask = clouds.read_mask(cloud, mask_only)
            squares, dropped = self._ocean(mask, radiances.needs_daylight(bands))
            cloudy = squares.fraction(mask & (clouds.DETERMINED | clouds.CLOUDINESS) == clouds.DETERMINED)
            keep = cloudy >= self.min_cloud_fraction
            places = np.cumsum(keep) - 1
            if lottery is not None:
                dropped["too clear"] = int((~keep).sum())
                read = np.flatnonzero(keep)[lottery.choose(int(keep.sum()))]
                squares, cloudy, keep, places = squares[read], cloudy[read], keep[read], places[read]
            if not len(squares):
                return Cut.empty(dropped)

            # Clear patches face the same checks, or they would be counted where cloudy ones can't be.
            pixels = np.empty((len(squares), *self.patch_shape()), np.float32)
            with open_file(radiance_path) as radiance:
                valid = radiances.shrink(radiance, bands, squares, mask.shape, pixels)
            dropped["invalid pixels"] = int((~valid).sum())
            if not valid.any():
                return Cut.empty(dropped)

            with open_file(geolocation_path) if geolocation_path else nullcontext() as positions:
                columns = geolocation.locate(squares, mask.shape, cloud, positions)
            placed = np.isfinite(columns["lat"] + columns["lon"]) & ~np.isnat(columns["time"])
            dropped["no position or time"] = int((valid & ~placed).sum())
            keep, clear = keep & valid & placed, ~keep & valid & placed
            if lottery is None:
                dropped["too clear"] = int(clear.sum())
            properties = clouds.properties(cloud, squares[keep], mask.shape) if keep.any() and not mask_only else {}

        columns |= {
            "platform": np.full(len(squares), granule.platform),
            "granule": np.full(len(squares), readable(Path(radiance_path).name)),
            "row": squares.corners[:, 0],
            "col": squares.corners[:, 1],
            "cloud_fraction": cloudy,
        }
        kept_columns, clear_columns = ({name: v[rows] for name, v in columns.items()} for rows in (keep, clear))
        return Cut(pixels[keep], kept_columns | properties, places[keep], clear_columns, dropped)

    def _ocean(self, mask: np.ndarray, needs_daylight: bool) -> tuple[Squares, dict[str, int]]:
        """The squares that the mask alone doesn't rule out, and how many it does."""
        self.require_room(Squares.count(mask.shape, self.size, self.stride or self.size))
        squares = Squares.tiling(mask.shape, self.size, self.stride or self.size)
        seen = np.bitwise_or.reduce(mask, axis=None)
        if needs_daylight and seen & clouds.DETERMINED and not seen & clouds.DAY:
            return Squares(squares.corners[:0], self.size), {"night": len(squares)}
        determined = squares.fraction(mask & clouds.DETERMINED != 0) == 1
        water = squares.fraction(mask & clouds.SURFACE == 0) >= self.min_water_fraction
        dropped = {"no cloud mask": int((~determined).sum()), "land": int((determined & ~water).sum())}
        return squares[determined & water], dropped
