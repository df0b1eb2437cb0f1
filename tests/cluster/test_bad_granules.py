import os
import shutil

import pandas as pd

import cloudhpc
from tests.pipeline.launch import run


def crash_hdf4(path):
    """The first descriptor is the version's, which the library copies into 92 bytes of its stack."""
    with path.open("r+b") as file:
        file.seek(18)  # its length
        file.write((4096).to_bytes(4))


def test_each_is_named_with_its_cause_and_tried_again(long_archive, model, tmp_path):
    folder = tmp_path / "granules"
    folder.mkdir()
    for path in long_archive.glob("*.A201918?.0000.*"):
        shutil.copy(path, folder)
    radiances, clouds = (sorted(folder.glob(f"MOD{product}*")) for product in ("021KM", "06_L2"))
    whole = radiances[0].read_bytes()
    middle = len(whole) * 3 // 4
    contents = {
        "is truncated": whole[:middle],
        "is empty": b"",
        "is a web page": b"<!DOCTYPE html><title>503</title>",
        "EV_1KM_Emissive is damaged": whole[:middle] + bytes(32) + whole[middle + 32 :],
    }
    for path, content in zip(radiances, contents.values(), strict=False):
        path.write_bytes(content)
    clouds[4].unlink()
    radiances[5].unlink()
    os.mkfifo(radiances[5])  # opening it never returns
    crash_hdf4(clouds[6])

    output = run(
        "cloudhpc-label", folder, "--model", model, "--out", tmp_path / "atlas", "--timeout", 3, ranks=2, status=1
    )
    causes = [*contents, "has no MOD06_L2 or MOD35_L2 partner", "took over 3 s", "crashed the reader"]
    for path, cause in zip(radiances, causes, strict=False):
        assert f"{path}: {cause}" in output
    assert set(pd.read_parquet(tmp_path / "atlas")["granule"]) == {radiances[7].name}
    summary = cloudhpc.label(f"{long_archive}/*.A201918?.0000.*", model, tmp_path / "atlas")
    assert (summary.earlier, summary.used, summary.failed) == (1, 7, [])
