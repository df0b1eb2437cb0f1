import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chisquare

import cloudhpc
from cloudhpc.sensors import array_files
from cloudhpc.sensors.modis import radiances
from cloudhpc.sensors.modis.cutter import Modis
from cloudhpc.store import journal
from tests.pipeline.conftest import SCENES
from tests.pipeline.launch import run
from tests.sensors import reference


def assert_same_store(found, expected):
    xr.testing.assert_equal(xr.load_dataset(found), xr.load_dataset(expected))


def test_xarray_reads_physical_values(archive, store):
    data, scene = xr.load_dataset(store), SCENES[1]
    assert data["pixels"].dims == ("patch", "channel", "y", "x")
    own = data.isel(patch=data["granule"] == scene.file_name("021KM"))
    pixels, rows, _ = reference.read(*(next(archive.rglob(scene.file_name(p))) for p in ("021KM", "06_L2")))
    assert_allclose(own["pixels"], pixels, rtol=1e-6)
    for name in rows:
        assert_allclose(own[name], rows[name], rtol=1e-6, atol=1e-9, err_msg=name)
    assert (own["time"].dt.floor("min") == np.datetime64(scene.start)).all()
    assert set(own["platform"].values) == {"Aqua"}


def test_the_store_is_the_same_under_mpi(archive, store, tmp_path):
    output = run("cloudhpc", "patches", archive, "--out", tmp_path / "p.h5", ranks=3)
    assert output.count("skipped: 2 (1 night, 1 land)") == 1
    assert_same_store(tmp_path / "p.h5", store)
    assert [path.name for path in tmp_path.iterdir()] == ["p.h5"]


def test_more_inputs_are_added_and_a_repeat_changes_nothing(archive, store, tmp_path):
    out = tmp_path / "p.h5"
    cloudhpc.patches(f"{archive}/MYD*", out)
    assert cloudhpc.patches(archive, out).earlier == 4
    assert_same_store(out, store)
    written = out.stat().st_mtime_ns
    assert cloudhpc.patches(archive, out).earlier == 8
    assert out.stat().st_mtime_ns == written


@pytest.mark.usefixtures("read_in_process")
def test_an_interrupted_cut_resumes(archive, store, tmp_path, monkeypatch):
    cut = Modis.cut

    def interrupted(self, granule, lottery):
        if ".0400." in granule.key:
            raise KeyboardInterrupt
        return cut(self, granule, lottery)

    with monkeypatch.context() as patch:
        patch.setattr(journal, "LONGEST_WAIT", 0)
        patch.setattr(Modis, "cut", interrupted)
        with pytest.raises(KeyboardInterrupt):
            cloudhpc.patches(archive, tmp_path / "p.h5")
    assert not (tmp_path / "p.h5").exists()
    assert cloudhpc.patches(archive, tmp_path / "p.h5").earlier == 4
    assert_same_store(tmp_path / "p.h5", store)


def test_other_rules_need_overwrite(archive, tmp_path):
    out, config = tmp_path / "p.h5", tmp_path / "rules.toml"
    config.write_text("stored_size = 32\n")
    cloudhpc.patches(archive, out)
    with pytest.raises(cloudhpc.CloudhpcError, match="stored_size was 64, now 32"):
        cloudhpc.patches(archive, out, config=config)
    assert xr.load_dataset(out).sizes["x"] == 64
    cloudhpc.patches(archive, out, config=config, overwrite=True)
    assert xr.load_dataset(out).sizes["x"] == 32


def test_an_unrelated_file_is_not_replaced(archive, tmp_path):
    (tmp_path / "thesis.h5").write_text("precious")
    with pytest.raises(cloudhpc.CloudhpcError, match=r"thesis\.h5"):
        cloudhpc.patches(archive, tmp_path / "thesis.h5")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_no_patches_is_an_error_with_the_reasons(archive, tmp_path):
    with pytest.raises(cloudhpc.CloudhpcError, match=r"no patch passes.*20 night"):
        cloudhpc.patches(f"{archive}/**/*.0300.*", tmp_path / "p.h5")
    assert not any(tmp_path.iterdir())


def test_a_sample_is_the_lowest_draws_for_any_ranks(archive, store, tmp_path):
    run("cloudhpc", "patches", archive, "--out", tmp_path / "p.h5", "--sample", 17, ranks=2)
    whole, sample = xr.load_dataset(store), xr.load_dataset(tmp_path / "p.h5")
    expected = whole.isel(patch=np.sort(whole["draw"].values.argsort()[:17]))
    xr.testing.assert_equal(sample.drop_vars("patch"), expected.drop_vars("patch"))


def test_a_sample_tops_up_when_the_estimate_is_off_or_inputs_are_added(archive, tmp_path, monkeypatch):
    cloudhpc.patches(archive, tmp_path / "expected.h5", sample=12, seed=5)
    monkeypatch.setattr("cloudhpc.pipeline.patches._Job._estimate_population", lambda _: 1000)
    cloudhpc.patches(f"{archive}/MOD*", tmp_path / "p.h5", sample=12, seed=5)
    cloudhpc.patches(archive, tmp_path / "p.h5", sample=12, seed=5)
    assert_same_store(tmp_path / "p.h5", tmp_path / "expected.h5")


@pytest.mark.usefixtures("read_in_process")
def test_a_sample_decodes_little_more_than_it_keeps(archive, tmp_path, monkeypatch):
    decoded, shrink = [], radiances.shrink
    monkeypatch.setattr(radiances, "shrink", lambda *args: decoded.append(len(args[2])) or shrink(*args))
    assert cloudhpc.patches(archive, tmp_path / "p.h5", sample=2).patches == 2
    assert 2 <= sum(decoded) < 20


@pytest.mark.usefixtures("read_in_process")
def test_a_sample_is_uniform_and_follows_its_seed(tmp_path, monkeypatch):
    monkeypatch.setattr(array_files, "GRANULE_VALUES", 4 * 700)
    np.save(tmp_path / "a.npy", np.arange(5000.0).repeat(4).reshape(-1, 2, 2))

    def drawn(seed, sample=500):
        cloudhpc.patches(tmp_path / "a.npy", tmp_path / "p.h5", sample=sample, seed=seed, overwrite=True)
        data = xr.load_dataset(tmp_path / "p.h5")
        assert_array_equal(data["pixels"][:, 0, 0, 0], data["scene"])
        return data["scene"].values

    first, again, other = drawn(1), drawn(1), drawn(2)
    assert_array_equal(first, again)
    assert len(set(first)) == 500
    assert len(set(first) & set(other)) < 100
    assert chisquare(np.bincount(np.concatenate([first, other]) // 500)).pvalue > 1e-6
    assert len(drawn(1, sample=10**6)) == 5000


@pytest.mark.usefixtures("read_in_process")
@pytest.mark.parametrize("seed", range(12))
def test_any_interruptions_and_order_of_inputs_give_one_store(tmp_path, monkeypatch, seed):
    """Each turn has some of the files, and dies at a random rename, with stray bytes left after its pixels."""
    chance, rename = random.Random(seed), Path.replace
    files, settings = [tmp_path / f"{number}.npy" for number in range(5)], {"sample": chance.choice([None, None, 20])}
    for number, path in enumerate(files):
        np.save(path, np.random.default_rng(number).random((chance.randint(1, 20), 64, 64)))
    cloudhpc.patches(files, tmp_path / "expected.h5", **settings)

    def dying(path, target):
        if chance.random() < 0.1:
            if chance.random() < 0.5:
                rename(path, target)
            raise KeyboardInterrupt
        return rename(path, target)

    monkeypatch.setattr(journal, "LONGEST_WAIT", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", dying)
        for _ in range(4):
            with suppress(KeyboardInterrupt):
                cloudhpc.patches(chance.sample(files, chance.randint(1, 5)), tmp_path / "p.h5", **settings)
            for spool in tmp_path.glob("p.h5.partial/_pixels"):
                spool.write_bytes(spool.read_bytes() + chance.randbytes(999))
    cloudhpc.patches(files, tmp_path / "p.h5", **settings)
    assert_same_store(tmp_path / "p.h5", tmp_path / "expected.h5")
    assert not (tmp_path / "p.h5.partial").exists()


def test_a_kill_just_after_the_pixels_became_the_store(archive, store, tmp_path, monkeypatch):
    def killed(source, target):
        source.replace(target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("cloudhpc.store.draft.move", killed)
        with pytest.raises(KeyboardInterrupt):
            cloudhpc.patches(f"{archive}/MYD*", tmp_path / "p.h5")
    assert cloudhpc.patches(archive, tmp_path / "p.h5").earlier == 4
    assert_same_store(tmp_path / "p.h5", store)
