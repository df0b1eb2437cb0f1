"""Boxes cut from a chunked dataset, with each chunk inflated once, and by ISA-L where HDF5's filters allow."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import h5py
import numpy as np

Place = tuple[int, ...]
SHUFFLE, DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
LARGEST_CHUNK = 2**30  # bytes


def gather(corners: Sequence[Place], chunk: Place, read: Callable[[Place], np.ndarray], out: np.ndarray) -> None:
    """Fills out[i] with the box whose first value is at corners[i]. `read` gives the chunk that starts at a place."""
    users = defaultdict(list)
    for corner, box in zip(corners, out, strict=True):
        axes = zip(corner, box.shape, chunk, strict=True)
        for start in itertools.product(*(range(at - at % step, at + length, step) for at, length, step in axes)):
            users[start].append((corner, box))
    for start in sorted(users):
        values = read(start)
        for corner, box in users[start]:
            shifts = [first - at for first, at in zip(start, corner, strict=True)]
            target = box[tuple(slice(max(by, 0), by + step) for by, step in zip(shifts, chunk, strict=True))]
            source = values[tuple(slice(max(-by, 0), None) for by in shifts)]
            target[...] = source[tuple(map(slice, target.shape))]


def read_boxes(dataset: h5py.Dataset, corners: Sequence[Place], shape: Place) -> np.ndarray:
    """(box, *shape). Damage raises OSError."""
    dtype, chunk, plan = dataset.dtype, dataset.chunks, dataset.id.get_create_plist()
    out = np.empty((len(corners), *shape), dtype.newbyteorder("="))
    filters = [plan.get_filter(place)[0] for place in range(plan.get_nfilters())]

    if math.prod(chunk or ()) * dtype.itemsize > LARGEST_CHUNK:
        raise OSError(f"it claims chunks of {chunk}")

    def through_hdf5(start: Place, lengths: Place) -> np.ndarray:
        return dataset[tuple(slice(at, at + length) for at, length in zip(start, lengths, strict=True))]

    def read_chunk(start: Place) -> np.ndarray:
        try:
            skipped, packed = dataset.id.read_direct_chunk(start)
        except RuntimeError:  # never written, so it is fill
            skipped = True
        if skipped:
            return through_hdf5(start, chunk)
        data = _inflate(packed, math.prod(chunk) * dtype.itemsize)
        if SHUFFLE in filters and dtype.itemsize > 1:
            data = np.stack([*data.reshape(dtype.itemsize, -1)], axis=1)
        return data.view(dtype).reshape(chunk)

    if filters in ([DEFLATE], [SHUFFLE, DEFLATE]):
        gather(corners, chunk, read_chunk, out)
    else:
        for corner, box in zip(corners, out, strict=True):
            box[...] = through_hdf5(corner, shape)
    return out


def _inflate(packed: bytes, length: int) -> np.ndarray:
    from isal import isal_zlib  # here, so that arrays need no ISA-L

    inflater = isal_zlib.decompressobj()
    try:
        data = inflater.decompress(packed, length + 1)
    except isal_zlib.error as error:  # type: ignore[misc]
        raise OSError(f"a chunk doesn't check out: {error}") from None
    if len(data) != length or not inflater.eof:
        raise OSError("a chunk has the wrong length")
    return np.frombuffer(data, np.uint8)
