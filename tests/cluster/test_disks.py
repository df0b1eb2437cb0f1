"""Real file systems that are full or read-only, and two jobs at one output."""

import subprocess
from functools import partial

import pandas as pd
import pytest

import cloudhpc
from cloudhpc.store.files import claiming
from cloudhpc.store.run import Run
from tests.cluster.slurm import wait_until
from tests.pipeline.launch import command, environment, run
from tests.pipeline.test_patches import assert_same_store
from tests.training.tiny import assert_identical, before_step, signalled, train


@pytest.fixture
def disk(tmp_path):
    run("mount", "-t", "tmpfs", "tmpfs", tmp_path)
    yield tmp_path
    run("umount", "--lazy", tmp_path)


def remount(disk, option):
    run("mount", "-o", f"remount,{option}", disk)


def refused(*words, cause="No space left on device", ranks=2):
    output = run("cloudhpc", *words, ranks=ranks, status=2)
    assert output.endswith(f"can't be written: {cause}\n"), output
    assert "Traceback" not in output
    return output


def test_a_disk_that_fills_while_labelling(archive, model, atlas, disk):
    cloudhpc.label(f"{archive}/MOD*", model, disk / "atlas")
    remount(disk, f"size={int(run('du', '-sk', disk).split()[0]) + 12}k")
    assert f"Error: {disk}/atlas/" in refused("label", archive, "--model", model, "--out", disk / "atlas")
    assert set(pd.read_parquet(disk / "atlas")["platform"]) == {"Terra"}
    remount(disk, "size=1g")
    assert cloudhpc.label(archive, model, disk / "atlas").earlier == 4
    found, expected = (pd.read_parquet(one).sort_values(["time", "col"]).values for one in (disk / "atlas", atlas))
    assert str(found.tolist()) == str(expected.tolist())


@pytest.mark.parametrize("share", [0.5, 1.005])  # in the pixels, and in the store's columns
def test_a_disk_that_fills_while_cutting(archive, store, disk, share):
    remount(disk, f"size={int(share * store.stat().st_size)}")
    refused("patches", archive, "--out", disk / "p.h5")
    assert not (disk / "p.h5").exists()
    remount(disk, "size=1g")
    assert cloudhpc.patches(archive, disk / "p.h5").earlier == (8 if share > 1 else 0)
    assert_same_store(disk / "p.h5", store)


def test_a_disk_that_fills_while_training(textures, disk):
    options = ["train", "ricc", textures, "--out", disk / "run", "--preset", "small", "--steps"]
    cloudhpc.train("ricc", textures, disk / "run", preset="small", steps=2)
    before = (disk / "run/checkpoint.pt").read_bytes()
    remount(disk, f"size={int(1.5 * len(before))}")
    assert "checkpoint.pt" in refused(*options, 4)
    assert (disk / "run/checkpoint.pt").read_bytes() == before


def test_a_disk_with_no_room_for_metrics(textures, disk, work):
    with pytest.raises(cloudhpc.Stopped), signalled(3):
        train("ricc", textures, disk / "run", steps=60, tensorboard=True)
    with pytest.raises(cloudhpc.CloudhpcError, match="No space left"), before_step(5, lambda *_: fill(disk)):
        train("ricc", textures, disk / "run", steps=60, tensorboard=True)
    (disk / "filler").unlink()
    assert_identical(*(train("ricc", textures, out, steps=60) for out in (disk / "run", work / "roomy")))


def fill(disk):
    remount(disk, "size=8m")
    subprocess.run(["cp", "/dev/zero", disk / "filler"], capture_output=True)


def test_a_read_only_output(archive, store, trained, model, disk):
    remount(disk, "ro")
    refused("label", archive, "--model", model, "--out", disk / "out", cause="Read-only file system")
    for function, *inputs in [
        (cloudhpc.patches, archive),
        (partial(cloudhpc.train, preset="small"), "ricc", store),
        (cloudhpc.cluster, store, trained),
    ]:
        with pytest.raises(cloudhpc.CloudhpcError, match=r"out.*: can't be written: Read-only"):
            function(*inputs, disk / "out")


def test_a_second_job_is_refused_and_the_first_is_unharmed(long_archive, model, long_atlas, tmp_path):
    words = command("cloudhpc-label", long_archive, "--model", model, "--out", tmp_path, ranks=2)
    with subprocess.Popen(words, env=environment()) as first:
        wait_until((tmp_path / "_manifest.json").exists)
        with pytest.raises(cloudhpc.CloudhpcError, match="is being written by another job"):
            cloudhpc.label(long_archive, model, tmp_path, overwrite=True)
    assert first.returncode == 0
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path), pd.read_parquet(long_atlas), check_exact=True)


def test_every_output_has_one_writer(archive, store, trained, tmp_path):
    calls = [
        partial(cloudhpc.cluster, store, trained, tmp_path / "file"),
        partial(cloudhpc.embed, store, tmp_path / "file", run=trained),
        partial(cloudhpc.train, "ricc", store, tmp_path / "run", preset="small"),
        partial(cloudhpc.patches, archive, tmp_path / "p.h5"),
    ]
    with claiming(tmp_path / "file"), Run(tmp_path / "run").locked(), Run(tmp_path / "p.h5.partial").locked():
        for call in calls:
            with pytest.raises(cloudhpc.CloudhpcError, match="is being written by another job"):
                call()
