"""The crops of Chatterjee et al., and tiles for labelling, one scene at a time."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from cloudhpc.errors import CloudhpcError, InputError, require
from cloudhpc.sensors.goes import names
from cloudhpc.sensors.goes.grid import Grid, layout
from cloudhpc.sensors.goes.optical_depth import OpticalDepth
from cloudhpc.sensors.goes.product import Product, open_product
from cloudhpc.sensors.granules import Granule, Granules
from cloudhpc.sensors.lottery import Lottery
from cloudhpc.sensors.paths import Paths, readable
from cloudhpc.sensors.region import Region, contains, require_region
from cloudhpc.sensors.sensor import COMMON_COLUMNS, Cut, Sensor
from cloudhpc.sensors.squares import Packing, Squares, check_sizes

log = logging.getLogger(__name__)

COD = "COD"
BARBADOS = (13.16, -59.43)  # the Cloud Observatory
TWILIGHT, NIGHT = 65, 82  # solar zeniths: the day retrieval is degraded past one, and ends at the other
MOST_CROPS = 10_000
STATISTICS = ("cloud_fraction", "cot_mean", "cot_std")


@dataclass(frozen=True)
class Goes(Sensor):
    """Rules left at None are taken from the first readable file."""

    name: ClassVar = "goes"
    columns: ClassVar = COMMON_COLUMNS | {"cot_mean": "float32", "cot_std": "float32", "at_site": "int8"}
    file_names: ClassVar = names.PATTERN
    placement: ClassVar = ("region", "site", "crops", "stride", "max_solar_zenith", "max_missing_fraction")

    variable: str = COD
    product: str | None = None
    pixel_km: float | None = None
    variable_units: str | None = None
    region: Region = (5, 20, -60, -40)
    site: tuple[float, float] | tuple[()] = BARBADOS
    crops: int = 5
    size: int = 256
    stride: int | None = None  # between the tiles that are labelled; the size
    stored_size: int | None = None  # the size
    max_optical_depth: float = 50
    max_solar_zenith: float | None = None  # TWILIGHT for optical depth, and otherwise no limit
    max_missing_fraction: float = 0.01

    def __post_init__(self) -> None:
        self.require_positive("pixel_km", "size", "stride", "stored_size", "max_optical_depth", "max_solar_zenith")
        check_sizes(self.size, self.stored_size or self.size)
        require_region(self.region)
        require(0 <= self.crops <= MOST_CROPS, f"setting crops must be from 0 to {MOST_CROPS:,}")
        require(0 <= self.max_missing_fraction < 1, "setting max_missing_fraction must be from 0 to under 1")

    def resolved(self, paths: Paths) -> Self:
        if self.site and not contains(self.region, *self.site):
            require(self.site == BARBADOS, f"the site {self.site} lies outside the region {self.region}")
            return replace(self, site=()).resolved(paths)
        require(self.crops or self.site, "with crops = 0 and no site in the region, there is nothing to cut")
        products, found, errors = names.by_product(paths), {}, []
        for product, scans in products.items():
            try:
                found[product] = self._fitted(product, scans)
            except InputError as error:
                errors.append(error)
        if not found:
            raise errors[0]
        if self.product is None and len(found) == 1:
            return found.popitem()[1]
        require(self.product in found, f"choose with the setting product from: {', '.join(found)}")
        return found[str(self.product)]

    def _fitted(self, product: str, scans: list[Granule]) -> Self:
        errors = []
        for scan in scans[:100]:
            try:
                with open_product(scan.paths[0]) as file:
                    grid = file.grid()
                    units = file.image(self.variable, grid).text("units")
            except InputError as error:
                errors.append(error)
                continue
            return replace(self, product=product, pixel_km=self.pixel_km or grid.pixel_km, variable_units=units)
        raise errors[0]

    def granules(self, paths: Paths) -> Granules:
        products = names.by_product(paths)
        if self.product not in products:
            raise CloudhpcError(f"the model is for {self.product} files, but the inputs are {', '.join(products)}")
        if others := sorted(products.keys() - {self.product}):
            log.info(f"Ignoring the files of {', '.join(others)}")
        return Granules.of(products[self.product])

    def patch_shape(self) -> tuple[int, int, int]:
        return 1, self.stored_size or self.size, self.stored_size or self.size

    def channel_names(self) -> list[str]:
        return [self.variable]

    def units(self) -> str:
        return self.variable_units or ""

    def cut(self, granule: Granule, lottery: Lottery | None = None) -> Cut:
        with open_product(granule.paths[0]) as file:
            grid, time = file.grid(), file.time()
            if grid.pixel_km != self.pixel_km:
                raise InputError(file.path, f"has {grid.pixel_km:g} km pixels, not {self.pixel_km:g} km")
            corners, at_site = self._corners(grid, lottery)
            dropped = Counter({"outside the region": int(not len(corners))})
            reasons = self._screen(grid, time, corners)
            dropped.update(reasons[reasons != ""].tolist())
            screened = np.flatnonzero(reasons == "")
            picks = np.arange(len(screened)) if lottery is None else lottery.choose(len(screened))
            crops = self._read(file, grid, corners[screened[picks]])

        dropped.update(crop for crop in crops if isinstance(crop, str))
        picks = picks[np.array([not isinstance(crop, str) for crop in crops], bool)]
        if not len(picks):
            return Cut.empty(dict(dropped))
        corners, images = (corners[screened[picks]], np.stack([one for one in crops if not isinstance(one, str)]))
        lat, lon = grid.places(corners + (self.size - 1) / 2)
        columns = {
            "time": np.full(len(picks), time),
            "lat": lat,
            "lon": lon,
            "platform": np.full(len(picks), granule.platform),
            "granule": np.full(len(picks), readable(Path(file.path).name)),
            "row": corners[:, 0],
            "col": corners[:, 1],
            "sensor_zenith": grid.sensor_zenith(lat, lon),
            "solar_zenith": _solar_zenith(time, lat, lon),
            "at_site": at_site[screened[picks]],
        }
        if self.variable == COD:
            columns |= dict(zip(STATISTICS, np.transpose([_cloud_statistics(one) for one in images]), strict=True))
        return Cut(self._shrunk(self.conditioned(images)), columns, picks, dropped=dict(dropped))

    def conditioned(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(values, self.max_optical_depth, out=values) if self.variable == COD else values

    def _shrunk(self, images: np.ndarray) -> np.ndarray:
        if images.shape[1:] == self.patch_shape()[1:]:
            return images[:, None]
        pixels, stacked = np.empty((len(images), *self.patch_shape()), np.float32), images.reshape(-1, self.size)
        Squares.tiling(stacked.shape, self.size, self.size).shrink(stacked, Packing(), pixels, 0)
        return pixels

    def _corners(self, grid: Grid, lottery: Lottery | None) -> tuple[np.ndarray, np.ndarray]:
        """Each crop's first pixel, and whether it is the site's."""
        places, none = layout(grid, self.region, self.size), np.empty((0, 2), int)
        if places is None or lottery is None:
            stride = self.stride or self.size
            self.require_room(0 if places is None else int(places.tile_counts(stride).prod()))
            corners = none if places is None else places.tiles(stride)
            return corners, np.zeros(len(corners), bool)
        fixed = np.round(grid.positions(*self.site) - (self.size - 1) / 2) if self.site else np.full(2, np.nan)
        fits = (fixed >= 0).all() and (fixed + self.size <= grid.shape).all()
        corners = np.concatenate([places.at_random(self.crops, lottery.placing()), [fixed] if fits else none])
        return corners.astype(int), np.arange(len(corners)) == len(corners) - fits

    def _screen(self, grid: Grid, time: np.datetime64, corners: np.ndarray) -> np.ndarray:
        """Why geometry alone rules each crop out, or "". Clear sky has no twilight flag to do it."""
        lat, lon = grid.places(corners[:, None] + (self.size - 1) * np.array([[0, 0], [0, 1], [1, 0], [1, 1]]))
        darkest = _solar_zenith(time, lat, lon).max(axis=1)
        dark = darkest > self._solar_limit()
        return np.select([np.isnan(darkest), dark & (darkest > NIGHT), dark], ["off the disk", "night", "twilight"], "")

    def _solar_limit(self) -> float:
        return self.max_solar_zenith or (TWILIGHT if self.variable == COD else 180)

    def _read(self, file: Product, grid: Grid, corners: np.ndarray) -> list[np.ndarray | str]:
        """Each crop, or why it is left out."""
        image = file.image(self.variable, grid)
        if self.variable != COD:
            return [self._mended(image.decode(stored)) for stored in image.crops(corners, self.size)]
        depths = OpticalDepth(image, file.image("DQF", grid)).crops(corners, self.size)
        strict = self._solar_limit() <= TWILIGHT
        return [
            "night" if night else "twilight" if twilight and strict else self._mended(values)
            for values, night, twilight in depths
        ]

    def _mended(self, values: np.ndarray) -> np.ndarray | str:
        """A few failed retrievals take their nearest neighbour's value."""
        missing = ~np.isfinite(values)
        if not missing.any():
            return values
        if missing.mean() > self.max_missing_fraction:
            return "missing pixels"
        from scipy.ndimage import distance_transform_edt

        return values[tuple(distance_transform_edt(missing, return_distances=False, return_indices=True))]


def _solar_zenith(time: np.datetime64, lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    from pyorbital.astronomy import sun_zenith_angle

    return sun_zenith_angle(time, lon, lat)


def _cloud_statistics(crop: np.ndarray) -> tuple[float, float, float]:
    """Over the cloudy pixels, as for MODIS. A wholly clear crop has NaN."""
    depths, cloudy = crop.ravel().astype(float), np.count_nonzero(crop != 0)
    mean, square = np.array([depths.sum(), depths @ depths]) / (cloudy or np.nan)
    return cloudy / crop.size, mean, np.sqrt(np.maximum(square - mean**2, 0))
