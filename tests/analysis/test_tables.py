import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import cloudhpc
from cloudhpc import CloudhpcError

PUBLISHED = """\
Label,Timestamp,lat,lon,platform,Cloud_Optical_Thickness_mean,Cloud_Top_Pressure_mean,Cloud_Fraction
35,2003-01-02 20:15:00,24.5,-121.25,AQUA,12.5,880.5,97.5
3,2003-01-02 23:40:00,-3.5,179.75,TERRA,NaN,250.25,40
0,2003-01-02 23:40:00,1.5,170.5,TERRA,1.5,900.5,10
43,2003-01-03 01:00:00,1.5,170.5,TERRA,1.5,900.5,50
7,2003-01-03 01:00:00,NaN,NaN,TERRA,1.5,900.5,50
"""


def exported(text, folder, encoding="utf-8", **settings):
    (folder / "in.csv").write_bytes(text.encode(encoding))
    return pd.read_csv(cloudhpc.export(folder / "in.csv", folder / "out.csv", overwrite=True, **settings))


@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "AICCA, 2003\n\n" + text.replace(",", "\t") + "\t" * 7 + "\n \n",
        lambda text: text.lower().replace(",", " , ").replace(":00 ,", ":00Z,").replace("02 2", "02T2"),
        lambda text: "".join(f"{i or ''},{line}\n" for i, line in enumerate(text.splitlines())).replace(
            ",35,", ",35.0,"
        ),
    ],
    ids=["clean", "windows", "semicolons", "title and blanks", "typed", "pandas"],
)
def test_tables_as_people_save_them(tmp_path, save, caplog):
    rows = exported(save(PUBLISHED), tmp_path)
    assert rows.iloc[0, :7].tolist() == [35, "2003-01-02 20:15:00", 24.5, -121.25, "AQUA", 12.5, 880.5]
    assert rows.Label.tolist() == [35, 3]
    assert_allclose(rows.Cloud_Fraction, [97.5, 40], 1e-6)
    assert "2 with no class, 1 with no time or position" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2003-01-02 20:15:00", "02/01/2003 20:15", r"data row 1: timestamp '02/01/2003 20:15' .* --time-format"),
        ("179.75", "179.75E", "data row 2: lon '179.75E' is not a number"),
        ("35,", "3.5,", "data row 1: label '3.5' is not a whole number"),
        (PUBLISHED.partition("\n")[2], "", "has no rows"),
        ("Timestamp", "When", "has no header row with the columns Label, Timestamp, lat, lon"),
        ("platform", "lat", "two columns named lat"),
        (",250.25,40", "", "Expected 8 columns, got 6"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, old, new, message):
    with pytest.raises(CloudhpcError, match=rf"in\.csv: .*{message}"):
        exported(PUBLISHED.replace(old, new), tmp_path)
    assert not (tmp_path / "out.csv").exists()


def test_other_times_and_encodings(tmp_path):
    text = PUBLISHED.replace("2003-01-02", "02/01/2003").replace("2003-01-03", "03/01/2003")
    assert exported(text, tmp_path, time_format="%d/%m/%Y %H:%M:%S").Timestamp[0] == "2003-01-02 20:15:00"
    with pytest.raises(CloudhpcError, match="not UTF-8"):
        exported(PUBLISHED, tmp_path, "utf-16")
    with pytest.raises(CloudhpcError, match="--against labelled"):
        exported(PUBLISHED, tmp_path, against="observed")


def test_a_name_is_never_a_formula(tmp_path):
    exported(PUBLISHED.replace("AQUA", '"=SUM(1,2)"'), tmp_path)
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))[1][4] == "'=SUM(1,2)"


@pytest.mark.parametrize("name", ["all.csv", "all.csv.gz", "all.nc"])
def test_export_has_every_patch_in_order(patches, scattered, tmp_path, name):
    path = cloudhpc.export(scattered, tmp_path / name)
    found = (
        xr.load_dataset(path).to_dataframe() if name.endswith("nc") else pd.read_csv(path, parse_dates=["Timestamp"])
    )
    assert len(found.columns) == 14
    assert found.Timestamp.is_monotonic_increasing
    found, rows = found.sort_values(["lat", "lon"]), patches[patches.label > 0].sort_values(["lat", "lon"])
    assert_array_equal(found.Label, rows.label)
    assert_array_equal(found.Timestamp, rows.time)
    assert_array_equal(found.platform, rows.platform.str.upper())
    assert_array_equal(found.Cloud_Optical_Thickness_mean.astype(np.float32), rows.cot_mean)
    assert_allclose(found.Cloud_Fraction, 100 * rows.cloud_fraction, 1e-6)


@pytest.mark.parametrize("command", ["grid", "transitions"])
def test_tables_give_what_their_atlas_does(scattered, tmp_path, command):
    (tmp_path / "tables").mkdir()
    for year in (2003, 2004):
        cloudhpc.export(scattered, tmp_path / f"tables/{year}.csv", start=year, end=year)
    sources = {"a.nc": scattered, "b.nc": tmp_path / "tables"}
    xr.testing.assert_allclose(
        *(
            getattr(cloudhpc, command)(source, tmp_path / name, show=[1]).data[
                ["frequency", "cloud_fraction", "cot"] if command == "grid" else ["count", "expected"]
            ]
            for name, source in sources.items()
        )
    )


def test_a_table_that_repeats_another_is_refused(tmp_path):
    header, first, *rest = PUBLISHED.splitlines(keepends=True)
    (tmp_path / "first.csv").write_text(header + first)
    (tmp_path / "rest.csv").write_text(header + "".join(rest))
    cloudhpc.export(tmp_path, tmp_path / "all.csv")
    with pytest.raises(CloudhpcError, match=r"all\.csv: repeats patches of .*first\.csv"):
        cloudhpc.export(tmp_path, tmp_path / "again.nc")


def test_an_atlas_that_has_lost_a_part(scattered, tmp_path, caplog):
    atlas = shutil.copytree(scattered, tmp_path / "atlas")
    (atlas / "part-00000002.parquet").unlink()
    cloudhpc.export(atlas, tmp_path / "some.csv")
    assert "lacks its latest rows" in caplog.text
    (atlas / "part-00000000.parquet").write_text("cut short")
    with pytest.raises(CloudhpcError, match=r"Delete part-00000000\.parquet"):
        cloudhpc.export(atlas, tmp_path / "all.csv")
    (atlas / "part-00000000.parquet").unlink()
    with pytest.raises(CloudhpcError, match=r"part-00000000\.parquet: is missing"):
        cloudhpc.export(atlas, tmp_path / "all.csv")
