import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import cloudhpc
from cloudhpc import CloudhpcError
from cloudhpc.analysis.human_labels import labelled_patches
from cloudhpc.store.patches import PatchStore
from tests.pipeline.launch import run

# Even patches lie at 13 N and odd ones at 18 N. Patch n is n hours into February.
BOXES = """\
date,lon0,lat0,lon1,lat1,tool_label,user_name
2020-02-01 02:05,-58,14,-60,12,Sugar,a
2020-02-01 02:05,-60,12,-58,14,sugar.,a
2020-02-01 02:05,300,10,302,20,Sugar,b
2020-02-01 02:05,-60,12,-58,14,Fish,c
2020-02-01 02:05,,,,,,d
2020-02-01 02:06,170,10,-170,20,Fish,a
2020-02-01 03:00,-60,17,-58,19,Fish,a
2020-02-01 04:30,-60,10,-58,20,Fish,a
"""


@pytest.fixture
def known(scenes):
    return xr.load_dataset(scenes / "features.nc")


def matched(text, scenes, folder):
    path = text if not isinstance(text, str) else folder / "labels.csv"
    if isinstance(text, str):
        path.write_text(text)
    found = labelled_patches(path, PatchStore(scenes / "patches.h5"), np.timedelta64(900, "s"), None)
    return [tuple(row) for row in found.itertuples(index=False)]


@pytest.mark.parametrize("apart", [0, 30])
def test_neighbours_are_scipys(scenes, inputs, known, tmp_path, apart):
    asked = [77, 3, 77]
    data = cloudhpc.neighbors(
        *inputs, tmp_path / "n.nc", patch=asked, apart=f"{apart}h", features=scenes / "features.nc"
    ).data
    distances = cdist(known.features[asked], known.features)
    distances[np.abs(np.subtract.outer(asked, range(120))) < max(1, apart)] = np.inf
    assert_array_equal(data.patch, distances.argsort()[:, :30])
    assert_allclose(data.distance, np.sort(distances)[:, :30], 1e-5)
    assert_array_equal(data.label, known.label.values[data.patch])


def test_too_few_neighbours_leave_blanks(inputs, tmp_path):
    data = cloudhpc.neighbors(*inputs, tmp_path / "n.nc", patch=0, apart="117h").data
    assert sorted(data.patch[0].values) == [-1] * 27 + [117, 118, 119]


def test_a_scene_finds_its_likes_but_not_itself(scenes, inputs, tmp_path):
    np.save(tmp_path / "new.npy", np.load(scenes / "fields.npz")["fields"][[5, 9]] + 0.001)
    run(
        "cloudhpc",
        "neighbors",
        inputs[0],
        "--model",
        inputs[1],
        "--scene",
        tmp_path / "new.npy",
        "--out",
        tmp_path / "a.nc",
    )
    assert xr.load_dataset(tmp_path / "a.nc").patch[:, 0].values.tolist() == [5, 9]
    data = cloudhpc.neighbors(*inputs, tmp_path / "b.nc", scene=scenes / "fields.npz", count=2).data
    assert (data.patch != data["query"]).all()
    assert (data.patch % 3 == data["query"] % 3).all()


def test_boxes_count_each_person_once(scenes, tmp_path):
    assert matched(BOXES, scenes, tmp_path) == [(2, "Fish", 0.25), (2, "Sugar", 0.5), (3, "Fish", 1)]
    nameless = "\n".join(line.rpartition(",")[0] for line in BOXES.splitlines())
    assert matched(nameless, scenes, tmp_path) == [(2, "Fish", 0.25), (2, "Sugar", 0.75), (3, "Fish", 1)]


def test_points_with_bare_dates_last_all_day(scenes, tmp_path):
    text = "Date;Latitude;Longitude;Label;Agreement\n2020-02-02;18,3;-59;Gravel;0,6\n2020-02-03;15,5;-59;Fish;1\n"
    assert matched(text, scenes, tmp_path) == [(patch, "Gravel", 0.6) for patch in range(25, 48, 2)]


@pytest.mark.parametrize("hour", [0, 2])
def test_c3ontext_masks(scenes, tmp_path, hour):
    axes = {"date": [np.datetime64("2020-02-01", "ns") + np.timedelta64(hour, "h")], "longitude": np.arange(-62, -40.0)}
    axes |= {"latitude": np.arange(17, 4.0, -1), "pattern": ["Unclassified", "Sugar", "Fish", "Flowers"]}
    masks = xr.DataArray(np.nan, axes, list(axes))
    masks.loc[:, -59, 13] = [0.5, 0.25, 0, 0.75]
    masks.loc[:, :, 17] = 1  # the edge nearest the patches that lie outside
    masks.to_dataset(name="freq").to_zarr(tmp_path / "masks.zarr", zarr_format=2)
    expected = [
        (patch, *one) for patch in ([2] if hour else range(0, 24, 2)) for one in [("Flowers", 0.75), ("Sugar", 0.25)]
    ]
    assert matched(tmp_path / "masks.zarr", scenes, tmp_path) == expected


def test_classes_are_weighted_by_agreement(inputs, known, tmp_path):
    (tmp_path / "boxes.csv").write_text(BOXES)
    data = cloudhpc.neighbors(*inputs, tmp_path / "n.nc", labels=tmp_path / "boxes.csv", count=50).data
    nearest = cdist(known.features[[2, 3]], known.features).argsort()[:, 1:51]
    two, three = (np.bincount(labels, minlength=4)[1:] / 50 for labels in known.label.values[nearest])
    assert_allclose(data.share.sel(pattern=["Fish", "Sugar"]), [(0.25 * two + three) / 1.25, two])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2020-02", "2021-02", "labels no patch"),
        ("lat1", "top", "must have, beside its label"),
        ("-58,14,-60", "-58,,-60", "data row 1: lat0 '' is not filled in"),
        ("-58,14,-60", "-58,140,-60", "'140' is not a latitude"),
    ],
)
def test_wrong_labels(scenes, tmp_path, old, new, message):
    with pytest.raises(CloudhpcError, match=rf"labels\.csv: .*{message}"):
        matched(BOXES.replace(old, new), scenes, tmp_path)


def test_real_boxes_in_pixels(real_data, tmp_path):
    cloudhpc.patches(real_data / "trades", tmp_path / "p.h5", size=256, stored_size=16)
    store, boxes = PatchStore(tmp_path / "p.h5"), pd.read_csv(real_data / "trades/boxes.csv")
    found = labelled_patches(real_data / "trades/boxes.csv", store, np.timedelta64(0, "s"), None)
    expected = {}
    for patch, (name, y, x) in enumerate(
        zip(store.column("granule"), store.column("row") + 128, store.column("col") + 128, strict=True)
    ):
        over = boxes[(boxes.file == name) & (boxes.x0 <= x) & (x <= boxes.x1) & (boxes.y0 <= y) & (y <= boxes.y1)]
        expected |= {(patch, key): share for key, share in over.pattern.value_counts(normalize=True).items()}
    assert len(expected) > 50
    assert found.set_index(["patch", "pattern"]).agreement.to_dict() == pytest.approx(expected)


def test_a_scene_in_a_stack_without_times_is_not_its_own_neighbour(scenes, tmp_path):
    np.save(tmp_path / "stack.npy", np.load(scenes / "fields.npz")["fields"][:24])
    cloudhpc.patches(tmp_path / "stack.npy", tmp_path / "p.h5")
    inputs = tmp_path / "p.h5", scenes / "model.safetensors", tmp_path / "n.nc"
    data = cloudhpc.neighbors(*inputs, scene=tmp_path / "stack.npy", count=23).data
    assert [sorted(own) for own in data.patch.values] == [[*range(i), *range(i + 1, 24)] for i in range(24)]
