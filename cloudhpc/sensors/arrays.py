"""The user's own arrays and images, tiled into patches."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np

from cloudhpc.errors import InputError, require
from cloudhpc.sensors.array_files import LAYOUTS, READERS, SLICEABLE, Stack, open_stack
from cloudhpc.sensors.granules import Granule, Granules
from cloudhpc.sensors.lottery import Lottery
from cloudhpc.sensors.paths import Paths, readable
from cloudhpc.sensors.sensor import COMMON_COLUMNS, Cut, Sensor
from cloudhpc.sensors.squares import Packing, Squares, check_sizes

PLATFORM = "arrays"
LARGEST_WHOLE_PATCH = 256  # square scenes up to this size are taken to be patches already
DEFAULT_SIZE = 128


@dataclass(frozen=True)
class Arrays(Sensor):
    """Rules left at None are taken from the first readable file."""

    name: ClassVar = "arrays"
    file_names: ClassVar = rf"(?i:.+\.(?:{'|'.join(suffix[1:] for suffix in READERS)}))"
    placement: ClassVar = ("variable", "layout", "stride")
    columns: ClassVar = COMMON_COLUMNS | {"scene": "int64"}

    variable: str | None = None
    layout: str | None = None
    channels: int | None = None
    size: int | None = None
    stride: int | None = None  # the size
    stored_size: int | None = None  # the size

    def __post_init__(self) -> None:
        self.require_positive("channels", "size", "stride", "stored_size")
        require(self.layout in (None, *LAYOUTS), f"setting layout must be one of {', '.join(LAYOUTS)}")
        if self.size:
            check_sizes(self.size, self.stored_size or self.size)

    def resolved(self, paths: Paths) -> Self:
        errors = []
        for path in sorted(set(paths)):
            try:
                with open_stack(path, self.variable, self.layout) as stack:
                    _, channels, height, width = stack.shape
            except InputError as error:
                errors.append(error)
                continue
            whole = height == width <= LARGEST_WHOLE_PATCH
            size = self.size or (height if whole else min(height, width, DEFAULT_SIZE))
            return replace(self, channels=self.channels or channels, size=size, stored_size=self.stored_size or size)
        raise errors[0]

    def granules(self, paths: Paths) -> Granules:
        found: dict[str, str] = {}
        for path in sorted(set(paths)):
            real_path, starts = readable(str(Path(path).resolve())), range(1)
            if READERS[Path(path).suffix.lower()] in SLICEABLE:
                # A bad file is reported when it is cut.
                with suppress(InputError), open_stack(path, self.variable, self.layout) as stack:
                    starts = stack.runs()
            found |= {f"{real_path}:{start:012}": path for start in starts}
        return Granules.of([Granule(key, PLATFORM, (found[key],)) for key in sorted(found)])

    def patch_shape(self) -> tuple[int, int, int]:
        assert self.channels
        assert self.stored_size
        return self.channels, self.stored_size, self.stored_size

    def channel_names(self) -> list[str]:
        return [f"channel {number}" for number in range(self.patch_shape()[0])]

    def cut(self, granule: Granule, lottery: Lottery | None = None) -> Cut:
        with open_stack(granule.path, self.variable, self.layout) as stack:
            cut = self.tile(stack, int(granule.key.rpartition(":")[2]), granule.path, lottery)
        names = {"platform": PLATFORM, "granule": readable(Path(granule.path).name)}
        cut.columns |= {column: np.full(len(cut.pixels), name) for column, name in names.items()}
        return cut

    def tile(
        self, stack: Stack, start: int, name: str, lottery: Lottery | None = None, like: Sensor | None = None
    ) -> Cut:
        """The run of scenes from `start`. Their values may be `like` those of another sensor."""
        assert self.size
        (scenes, channels, height, width), stride = stack.shape, self.stride or self.size
        if channels != self.channels:
            raise InputError(name, f"has {channels} channels where {self.channels} are expected")
        stop = min(scenes, start + stack.runs().step)
        if not (count := (stop - start) * Squares.count((height, width), self.size, stride)):
            raise InputError(name, f"is {height} x {width}, smaller than a patch of {self.size}")
        self.require_room(count)
        picks = np.arange(count) if lottery is None else lottery.choose(count)
        if not len(picks):
            return Cut.empty({})
        planes = (like or self).conditioned(stack.read(start, stop)).reshape(channels, -1, width)
        tiles = Squares.tiling((height, width), self.size, stride)
        scene, corners = picks // len(tiles), tiles.corners[picks % len(tiles)]
        squares = Squares(corners + np.outer(scene, [height, 0]), self.size)  # scenes lie one below another
        pixels = np.empty((len(picks), *self.patch_shape()), np.float32)
        valid = np.all([squares.shrink(plane, Packing(), pixels, i) for i, plane in enumerate(planes)], axis=0)
        scene, corners = start + scene[valid], corners[valid]
        columns = {"scene": scene, "row": corners[:, 0], "col": corners[:, 1]}
        # A scene's position is a patch's only when the scene is one patch.
        columns |= {key: values[scene] for key, values in stack.metadata.items() if key == "time" or len(tiles) == 1}
        return Cut(pixels[valid], columns, picks[valid], dropped={"invalid pixels": int((~valid).sum())})
