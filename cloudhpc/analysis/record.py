"""The selected patches of a source, read in order of time and a few million at once."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cloudhpc.analysis.cells import Cells, degrees_taken
from cloudhpc.analysis.isccp import ISCCP_NAMES, isccp_classes
from cloudhpc.analysis.selection import AGAINST, Selection
from cloudhpc.analysis.sources import THREADS, Source
from cloudhpc.errors import CloudhpcError, InputError, require
from cloudhpc.progress import Progress
from cloudhpc.sensors.aicca import SPARE_LABEL

log = logging.getLogger(__name__)

Rows = dict[str, np.ndarray]
ROWS_AT_A_TIME = 4_000_000
CLEAR = 0  # its label
BASICS = ["label", "time", "lat", "lon", "platform"]
ISCCP_NEEDS = ["cot_mean", "ctp_mean"]
PERIODS = {"day": "D", "month": "M", "season": "Q-NOV", "year": "Y"}
NO_MARGIN = np.timedelta64(0, "s")
UNPLACED = "no time or position"


class Unplaced(CloudhpcError):
    """As for an atlas of plain images."""


@dataclass
class Piece:
    """A row group, and what a first reading found in it."""

    path: Path
    metadata: pq.FileMetaData
    group: int
    clear: bool
    days: pd.Series = field(default_factory=pd.Series)  # patches on each
    highest: int = 0  # label, among all its rows
    latitudes: tuple[float, float] = (np.inf, -np.inf)
    longitudes: Any = False
    platforms: set[str] = field(default_factory=set)
    left_out: Counter[str] = field(default_factory=Counter)


class Record:
    """Its rows have `label`, `time`, `lat`, `lon`, `platform` (a place in `platforms`) and the properties."""

    def __init__(self, source: Source, files: list[Path], selection: Selection, properties: Sequence[str]) -> None:
        self.selection, self.header, self.spare = selection, source.header, -1
        self.platforms: list[str] = []
        observed = selection.against == "observed"
        require(self.header or not observed, "CSV tables don't say what else was observed; use --against labelled")
        self.pieces = _pieces(files, clear=False) + _pieces(source.clear_files() if observed else [], clear=True)
        columns = {name for piece in self.pieces for name in piece.metadata.schema.names}
        self.properties = [name for name in properties if name in columns]
        isccp = selection.classes == "isccp"
        require(not isccp or columns >= {*ISCCP_NEEDS}, "ISCCP classes need optical thickness and top pressure")
        self._survey()
        highest = max((piece.highest for piece in self.pieces), default=0)
        if not self.header and highest == SPARE_LABEL:
            self.spare, highest = SPARE_LABEL, SPARE_LABEL - 1
            self._survey()
        self._report()
        self.pieces = [piece for piece in self.pieces if len(piece.days)]
        self.days = pd.concat([piece.days for piece in self.pieces]).groupby(level=0).sum()
        self.platforms = sorted(set().union(*(piece.platforms for piece in self.pieces)))
        count = len(ISCCP_NAMES) if isccp else self.header["classes"] if self.header else highest
        self.labels = np.arange(CLEAR if observed else 1, count + 1, dtype=np.int32)

    def coordinates(self, axis: str = "label") -> dict[str, Any]:
        isccp = self.selection.classes == "isccp"
        names = ["clear" if one == CLEAR else ISCCP_NAMES[one - 1] if isccp else f"class {one}" for one in self.labels]
        return {
            axis: (axis, self.labels, {"long_name": "cloud class"}),
            f"{axis}_name": (axis, np.array(names, object), {"long_name": "name of the cloud class"}),
        }

    def attributes(self) -> dict[str, str]:
        first, last = self.span()
        return {
            "classes": "ISCCP" if self.selection.classes == "isccp" else "model" if self.header else "table",
            "against": AGAINST[self.selection.against],
            "platform": ", ".join(self.platforms),
            "time_coverage_start": str(first),
            "time_coverage_end": str(last),
            "source": f"{self.header['source']['sensor']}, model {self.header['model']}" if self.header else "CSV",
            **({"data": self.header["data"]} if self.header and "data" in self.header else {}),
        }

    def cells(self, step: float) -> Cells:
        if self.selection.region:
            return Cells.over(self.selection.region, step, len(self.labels))
        lat, degrees = [piece.latitudes for piece in self.pieces], [piece.longitudes for piece in self.pieces]
        return Cells.around(np.min(lat), np.max(lat), np.any(degrees, axis=0), step, len(self.labels))

    def span(self) -> np.ndarray:
        return self.days.index.to_numpy()[[0, -1]].astype("datetime64[D]")

    def edges(self, period: str) -> np.ndarray:
        """The first day of each period, and of the one after."""
        first, last = (pd.Period(str(day), PERIODS[period]) for day in self.span())
        return pd.period_range(first, last + 1).start_time.to_numpy("datetime64[D]")

    def slices(self, edges: np.ndarray, margin: np.timedelta64 = NO_MARGIN) -> Iterator[tuple[np.ndarray, Rows]]:
        """Runs of whole periods: their edges, and their rows with those up to `margin` beyond."""
        before = np.r_[0, self.days.cumsum()][self.days.index.searchsorted(edges.astype(np.int64))]
        cuts = np.unique([0, *(np.flatnonzero(np.diff(before // ROWS_AT_A_TIME)) + 1), len(edges) - 1])
        with ThreadPoolExecutor(THREADS) as pool, Progress("Analysing", int(before[-1]), "patch") as progress:
            for first, last in pairwise(cuts):
                yield edges[first : last + 1], self._between(edges[first] - margin, edges[last] + margin, pool)
                progress.advance(int(before[last] - before[first]))

    def periods(self, edges: np.ndarray) -> Iterator[Rows]:
        """Each period's rows, even where it has none."""
        for own, rows in self.slices(edges):
            rows, own = in_order(rows), own.astype(rows["time"].dtype)
            ends = rows["time"].searchsorted(own)
            for start, stop in pairwise(ends):
                yield {name: values[start:stop] for name, values in rows.items()}

    def _between(self, start: np.datetime64, stop: np.datetime64, pool: ThreadPoolExecutor) -> Rows:
        def read(piece: Piece) -> Rows:
            rows, names = self._read(piece, self.properties)
            rows["platform"] = np.searchsorted(self.platforms, names).astype(np.int16)[rows["platform"]]
            return where(rows, self._wanted(rows, piece) & (rows["time"] >= start) & (rows["time"] < stop))

        first, last = np.array([start, stop - np.timedelta64(1, "s")], "datetime64[D]").astype(np.int64)
        due = [piece for piece in self.pieces if piece.days.index[0] <= last and piece.days.index[-1] >= first]
        parts = list(pool.map(read, due or self.pieces[:1]))
        return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}

    def _read(self, piece: Piece, properties: Sequence[str]) -> tuple[Rows, np.ndarray]:
        """All its rows, with -1 for a label that is no class, and the names of its platforms."""
        isccp = self.selection.classes == "isccp" and not piece.clear
        names = list(dict.fromkeys([*BASICS, *properties, *(ISCCP_NEEDS if isccp else ())]))
        try:
            with pq.ParquetFile(piece.path, metadata=piece.metadata, read_dictionary=["platform"]) as file:
                table = file.read_row_group(piece.group, names, use_threads=False)
        except (pa.ArrowInvalid, OSError) as error:
            raise _damaged(piece.path, error) from None
        coded = table["platform"].combine_chunks()
        table = table.drop_columns("platform").append_column("platform", coded.indices)
        absent = np.full(len(table), np.nan, np.float32)
        rows = {name: table[name].to_numpy() if name in table.schema.names else absent for name in names}
        if piece.clear:
            rows["label"] = np.full(len(table), CLEAR, np.int16)
        else:
            piece.highest = int(rows["label"].max())
            labels = isccp_classes(*(rows[name] for name in ISCCP_NEEDS)) if isccp else rows["label"]
            rows["label"] = np.where((rows["label"] == 0) | (rows["label"] == self.spare), -1, labels).astype(np.int16)
        platforms = np.array(coded.dictionary.to_pylist(), str)
        if self.selection.platform:
            rows["label"][(np.strings.lower(platforms) != self.selection.platform.lower())[rows["platform"]]] = -2
        return {name: rows[name] for name in [*BASICS, *properties]}, platforms

    def _wanted(self, rows: Rows, piece: Piece) -> np.ndarray:
        lat, lon, time = rows["lat"], rows["lon"], rows["time"]
        placed = (np.abs(lat) <= 90) & (np.abs(lon - 90) <= 270) & ~np.isnat(time)
        inside = placed & self.selection.in_period(time) & self.selection.in_region(lat, lon)
        unclassed = np.count_nonzero(inside & (rows["label"] == -1))
        piece.left_out = Counter({UNPLACED: int(np.count_nonzero(~placed)), "no class": int(unclassed)})
        return inside & (rows["label"] >= 0)

    def _survey(self) -> None:
        def survey(piece: Piece) -> None:
            rows, names = self._read(piece, ())
            rows = where(rows, self._wanted(rows, piece))
            days = rows["time"].astype("datetime64[D]").view(np.int64)
            first = days.min(initial=2**31)
            counts = np.bincount(days - first)
            piece.days = pd.Series(counts, first + np.arange(len(counts)))[counts > 0]
            piece.latitudes = float(rows["lat"].min(initial=np.inf)), float(rows["lat"].max(initial=-np.inf))
            piece.longitudes = degrees_taken(rows["lon"])
            piece.platforms = set(names[np.bincount(rows["platform"], minlength=len(names)) > 0].tolist())

        with ThreadPoolExecutor(THREADS) as pool, Progress("Surveying", len(self.pieces), "piece") as progress:
            for _ in pool.map(survey, self.pieces):
                progress.advance()

    def _report(self) -> None:
        left_out = sum((piece.left_out for piece in self.pieces), Counter())
        reasons = ", ".join(f"{count:,} with {reason}" for reason, count in left_out.most_common())
        if not any(len(piece.days) for piece in self.pieces):
            total = sum(piece.metadata.row_group(piece.group).num_rows for piece in self.pieces)
            selected = "none is in the chosen region, period and platform"
            if total and left_out[UNPLACED] == total:
                raise Unplaced(f"none of the {total:,} patches has both a time and a position")
            raise CloudhpcError(f"of {total:,} patches, {f'{reasons}, and otherwise ' * bool(reasons)}{selected}")
        if reasons:
            note = "" if self.header else f" (label 0 is none{f', nor is {SPARE_LABEL}' * (self.spare > 0)})"
            log.warning(f"Patches left out: {reasons}{note * ('no class' in left_out)}")


@contextmanager
def open_record(source: Source, selection: Selection, properties: Sequence[str] = ()) -> Iterator[Record]:
    """It gives those of the `properties` that the source has."""
    needed = [*properties, *(ISCCP_NEEDS if selection.classes == "isccp" else ())]
    with source.as_parquet(needed, selection.time_format) as files:
        yield Record(source, files, selection, properties)


def where(rows: Rows, wanted: np.ndarray) -> Rows:
    return rows if wanted.dtype == bool and wanted.all() else {name: values[wanted] for name, values in rows.items()}


def in_order(rows: Rows) -> Rows:
    ticks = rows["time"].view(np.int64)
    return rows if (ticks[1:] >= ticks[:-1]).all() else where(rows, ticks.argsort(kind="stable"))


def _pieces(files: list[Path], clear: bool) -> list[Piece]:
    pieces = []
    for path in files:
        try:
            metadata = pq.read_metadata(path)
        except (pa.ArrowInvalid, OSError) as error:
            raise _damaged(path, error) from None
        groups = [group for group in range(metadata.num_row_groups) if metadata.row_group(group).num_rows]
        pieces += [Piece(path, metadata, group, clear) for group in groups]
    return pieces


def _damaged(path: Path, error: Exception) -> InputError:
    remedy = f"Delete {path.name} at the top of the atlas, and repeat `cloudhpc label`"
    return InputError(path, f"is damaged or missing ({error}). {remedy}")
