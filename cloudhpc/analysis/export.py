"""A record under the column names of the published AICCA tables, in order of time."""

from collections.abc import Iterator
from pathlib import Path

import netCDF4
import numpy as np
import pyarrow as pa
import pyarrow.csv

from cloudhpc.analysis.properties import PROPERTIES
from cloudhpc.analysis.record import BASICS, Record, Rows, in_order
from cloudhpc.sensors.aicca import HEADINGS, PERCENT
from cloudhpc.store.netcdf import TIME, TIME_ATTRIBUTES

COLUMNS = [name for name in HEADINGS if name not in BASICS]
FORMULA_MARKS = tuple("=+-@\t\r")  # a spreadsheet would run a cell that starts with one


def write_csv(record: Record, path: Path, compressed: bool) -> None:
    names = pa.array(["'" * name.startswith(FORMULA_MARKS) + name.upper() for name in record.platforms])
    # Arrow would quote every name, unlike the published tables.
    plain = not set("".join(record.platforms)) & set(',"\r\n')
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none" if plain else "needed")
    with pa.output_stream(path, compression="gzip" if compressed else None) as file:
        file.write(f"{','.join(HEADINGS.values())}\n".encode())
        for rows in _rows(record):
            columns = {name: pa.array(values, from_pandas=True) for name, values in rows.items()}
            pyarrow.csv.write_csv(pa.table(columns | {"platform": names.take(rows["platform"])}), file, options)


def write_points(record: Record, path: Path, attributes: dict[str, str]) -> None:
    """As CF's discrete points."""
    names = np.array([name.upper().encode() for name in record.platforms])
    described = {
        "label": ("i2", {"long_name": "cloud class"}),
        "time": ("f8", TIME_ATTRIBUTES | {key: TIME[key] for key in ("units", "calendar")}),
        "lat": ("f4", {"standard_name": "latitude", "units": "degrees_north"}),
        "lon": ("f4", {"standard_name": "longitude", "units": "degrees_east"}),
        "platform": ("S1", {"long_name": "platform", "_Encoding": "utf-8"}),
    }
    for name in COLUMNS:
        units = "percent" if name == PERCENT else PROPERTIES[name][1] if name in PROPERTIES else "1"
        described[name] = ("f4", {"long_name": HEADINGS[name].replace("_", " ").lower(), "units": units})
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(record.attributes() | attributes | {"featureType": "point"})
        file.createDimension("patch", int(record.days.sum()))
        file.createDimension("letter", names.itemsize)
        for name, (kind, own) in described.items():
            axes = ("patch", "letter") if name == "platform" else ("patch",)
            variable = file.createVariable(HEADINGS[name], kind, axes, fill_value=np.nan if name in COLUMNS else False)
            variable.setncatts(own | ({} if name in BASICS[1:4] else {"coordinates": "Timestamp lat lon"}))
        file.set_auto_chartostring(False)
        done = 0
        for rows in _rows(record):
            rows["time"] = rows["time"].view(np.int64)
            rows["platform"] = names[rows["platform"]].view("S1").reshape(-1, names.itemsize)
            for name, values in rows.items():
                file[HEADINGS[name]][done : done + len(values)] = values
            done += len(rows["label"])


def _rows(record: Record) -> Iterator[Rows]:
    for _, rows in record.slices(record.edges("day")):
        rows, absent = in_order(rows), np.full(len(rows["label"]), np.nan, np.float32)
        rows = {name: rows.get(name, absent) for name in HEADINGS}
        yield rows | {"time": rows["time"].astype("datetime64[s]"), PERCENT: rows[PERCENT] * 100}
