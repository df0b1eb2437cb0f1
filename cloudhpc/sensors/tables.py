"""Users' CSV tables, as spreadsheets save them. A value that could mean two things is refused."""

import csv
import io
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cloudhpc.errors import InputError
from cloudhpc.store.files import require_utf8

DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER = 50
LONGEST_LINE = 2**16
BLANKS = ["", "NaN", "nan", "NAN", "NaT", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "missing"]
EARLIEST, LATEST = np.datetime64("1900"), np.datetime64("2200")


class Table:
    def __init__(self, path: Path, names: Mapping[str, Sequence[str]], required: Sequence[str]) -> None:
        """`names` gives the headings that each column may have, in any case. The first that is present counts."""
        require_utf8(path)
        self.path = path
        for (number, line), delimiter in itertools.product(enumerate(self._first_lines(), start=1), DELIMITERS):
            self.header_line, self.delimiter = number, delimiter
            self.headings = [_plain(name) for name in next(csv.reader([line], delimiter=delimiter), [])]
            present = {key: [one for one in map(_plain, own) if one in self.headings] for key, own in names.items()}
            if all(present[key] for key in required):
                self.places = {key: self._place(found[0]) for key, found in present.items() if found}
                return
        raise InputError(path, f"has no header row with the columns {', '.join(names[key][0] for key in required)}")

    def blocks(self) -> Iterator["Block"]:
        places, first = {key: str(place) for key, place in self.places.items()}, 1
        numbers = [str(place) for place in range(len(self.headings))]
        try:
            for batch in pyarrow.csv.open_csv(
                self.path,
                pyarrow.csv.ReadOptions(skip_rows=self.header_line, column_names=numbers, block_size=2**22),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=_skip_blank
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(numbers, pa.string()),
                    include_columns=list(places.values()),
                    null_values=BLANKS,
                    strings_can_be_null=True,
                ),
            ):
                yield Block(self, batch.rename_columns(list(places)), first)
                first += len(batch)
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(self.path, " ".join(str(error).split())) from None

    def _first_lines(self) -> list[str]:
        try:
            with io.TextIOWrapper(pa.input_stream(self.path), encoding="utf-8-sig") as file:
                return list(itertools.islice(iter(lambda: file.readline(LONGEST_LINE), ""), LINES_BEFORE_HEADER))
        except UnicodeDecodeError:
            raise InputError(self.path, "is not UTF-8 text; save it as CSV in UTF-8") from None
        except OSError as error:
            raise InputError(self.path, str(error)) from None

    def _place(self, heading: str) -> int:
        if self.headings.count(heading) > 1:
            raise InputError(self.path, f"has two columns named {heading}")
        return self.headings.index(heading)


@dataclass(frozen=True)
class Block:
    """Some rows, as text. A blank becomes NaN, NaT or null."""

    table: Table
    cells: pa.RecordBatch
    first: int  # row, counted from the header

    def text(self, key: str) -> pa.Array:
        trimmed = pc.utf8_trim_whitespace(self.cells[key])
        return pc.if_else(pc.equal(trimmed, ""), None, trimmed)

    def numbers(self, key: str) -> np.ndarray:
        def typed(text: pa.Array) -> np.ndarray:
            text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
            text = text if self.table.delimiter == "," else pc.replace_substring(text, ",", ".")
            return pd.to_numeric(text.to_pandas(), errors="coerce").to_numpy(float)

        return self._parsed(key, pa.float64(), typed, "a number")

    def times(self, key: str, pattern: str | None) -> np.ndarray:
        """In UTC. Without a strptime `pattern`, the year must come first."""

        def typed(text: pa.Array) -> np.ndarray:
            try:
                words = text.to_pandas().str.removesuffix(" UTC")
                parsed = pd.to_datetime(words, format=pattern or "ISO8601", utc=True, errors="coerce")
            except ValueError as error:
                raise InputError(self.table.path, f"can't be read with that time format: {error}") from None
            return parsed.dt.tz_localize(None).to_numpy("datetime64[ms]")

        kind = f"a time like {pattern or '2020-01-31 14:05:00'}; give its form, as in --time-format '%d/%m/%Y %H:%M'"
        times = self._parsed(key, None if pattern else pa.timestamp("ms"), typed, kind)
        self.refuse(key, (times < EARLIEST) | (times > LATEST), kind)
        return times

    def refuse(self, key: str, wrong: np.ndarray, kind: str) -> None:
        if wrong.any():
            row, heading = int(wrong.argmax()), self.table.headings[self.table.places[key]]
            value = self.cells[key][row].as_py() or ""
            raise InputError(self.table.path, f"data row {self.first + row:,}: {heading} {value!r} is not {kind}")

    def _parsed(
        self, key: str, clean: pa.DataType | None, typed: Callable[[pa.Array], np.ndarray], kind: str
    ) -> np.ndarray:
        """Arrow's cast reads what programs write, many times faster than `typed` reads the rest."""
        try:
            return self.cells[key].cast(clean or pa.null()).to_numpy(zero_copy_only=False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            text = self.text(key)
            text = pc.if_else(pc.is_in(text, pa.array(BLANKS)), None, text)
        values = typed(text)
        self.refuse(key, pd.isna(values) & text.is_valid().to_numpy(zero_copy_only=False), kind)
        return values


def _plain(heading: str) -> str:
    return re.sub(r"[\s_]+", "_", heading.strip().strip('"').lower())


def _skip_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip(f' "{DELIMITERS}') else "skip"
