"""The published AICCA tables, under an atlas's column names."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cloudhpc.sensors.tables import Table

HEADINGS = {
    "label": "Label",
    "time": "Timestamp",
    "lat": "lat",
    "lon": "lon",
    "platform": "platform",
    "cot_mean": "Cloud_Optical_Thickness_mean",
    "ctp_mean": "Cloud_Top_Pressure_mean",
    "cer_mean": "Cloud_Effective_Radius_mean",
    "cwp_mean": "Cloud_Water_Path_mean",
    "emissivity_mean": "Cloud_Emissivity_mean",
    "cloud_fraction": "Cloud_Fraction",
    "multilayer_fraction": "Cloud_Multi_Layer_Fraction",
    "liquid_fraction": "Cloud_Phase_Infrared_liquid",
    "ice_fraction": "Cloud_Phase_Infrared_ice",
}
REQUIRED = ("label", "time", "lat", "lon")
PERCENT = "cloud_fraction"  # the authors' scripts plot it from 30 to 90
SPARE_LABEL = 43  # with 0, it is no class
MOST_CLASSES = 1000
SUFFIXES = (".csv", ".tsv", ".csv.gz")


def open_table(path: Path) -> Table:
    return Table(path, {name: [heading] for name, heading in HEADINGS.items()}, REQUIRED)


def read(table: Table, properties: Sequence[str], time_format: str | None) -> Iterator[pa.RecordBatch]:
    """A missing label reads as 0."""
    for block in table.blocks():
        labels = np.nan_to_num(block.numbers("label"))
        wrong = (labels != labels.round()) | (labels < 0) | (labels > MOST_CLASSES)
        block.refuse("label", wrong, f"a whole number from 0 to {MOST_CLASSES}")
        platforms = block.text("platform") if "platform" in table.places else pa.nulls(len(labels), pa.string())
        coded = platforms.fill_null("unknown").dictionary_encode()
        names = pc.replace_substring(pc.utf8_title(coded.dictionary), "Goes", "GOES")
        columns = {"label": labels.astype(np.int32), "time": block.times("time", time_format)}
        columns["platform"] = names.take(coded.indices).dictionary_encode()
        for name in {"lat", "lon", *properties} & table.places.keys():
            columns[name] = (block.numbers(name) / (100 if name == PERCENT else 1)).astype(np.float32)
        blank = (labels == 0) & np.isnat(columns["time"]) & np.isnan(columns["lat"])
        yield pa.record_batch(dict(sorted(columns.items()))).filter(~blank)
