"""A wrong command gets one line, and leaves nothing behind."""

import argparse
import logging
import os
import shutil
import sys

import pytest
import torch
from safetensors.numpy import save_file

import cloudhpc
from cloudhpc import CloudhpcError
from cloudhpc.cli.main import main
from cloudhpc.store.run import Run
from tests.training import tiny


@pytest.fixture
def command(archive, store, trained, model, atlas, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The command line sets the logger up for a process of its own.
    for name, value in {"handlers": [], "propagate": True, "level": logging.NOTSET}.items():
        monkeypatch.setattr(logging.getLogger("cloudhpc"), name, value)
    places = {"ARCHIVE": archive, "STORE": store, "RUN": trained, "MODEL": model, "ATLAS": atlas}

    def status_of(line):
        monkeypatch.setattr(sys, "argv", ["cloudhpc", *(str(places.get(word, word)) for word in line.split())])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code

    yield status_of
    logging.getLogger("cloudhpc").setLevel(logging.NOTSET)  # which clears its cache


@pytest.mark.parametrize(
    ("line", "config", "message"),
    [
        ("patches ARCHIVE --config c.toml", "sizes = 3", "unknown setting 'sizes'; the settings are size,"),
        ("patches ARCHIVE --config c.toml", "size = 100", "stored_size (64) must divide size (100)"),
        ("patches ARCHIVE --config c.toml", "size: 128", "c.toml: is not valid TOML"),
        ("patches ARCHIVE --config c.toml", "[patches]\nsize = 64", "remove the line [patches]"),
        ("train dino STORE --config c.toml", r'init = "C:\Users\w.pt"', "Write paths with /"),
        ("label ARCHIVE --model RUN", "", "is a folder, and a model is a file"),
        ("patches empty", "", "found no MODIS or GOES files, arrays or images in empty"),
        ("patches @c.toml", "", "found no MODIS or GOES files"),
        ("train ricc STORE --batch-size 5000", "", "batch_size is 5000, but"),
        ("train ricc STORE --seed 18446744073709551616", "", "seed must be from 0 to"),
        ("train dino STORE --preset small --config c.toml", "outputs = 10000000000000", "can't build a network"),
        ("train dino STORE --config c.toml", "backbone_options.checkpoint_path = 'x'", "use the setting init"),
        ("train ricc MODEL", "", "can't be read as a patch store"),
        ("cluster STORE --run RUN -k 5000", "", "k must be from 2 to the number of patches"),
        ("label ARCHIVE --model newer", "", "newer: was written by a newer cloudhpc (9.0); upgrade to read it"),
        ("label ARCHIVE --model STORE", "", "is not a cloudhpc model"),
        ("grid ATLAS --show 99", "", "there is no class 99 to show"),
        ("grid ATLAS empty", "", "empty: can't be combined with an atlas"),
        ("neighbors STORE --model MODEL --patch 100000000000000000000", "", "patch must be numbers of"),
        ("evaluate STORE --model MODEL --seed 4294967296", "", "seed must be from 0 to"),
    ],
)
def test_wrong_settings(command, tmp_path, capsys, line, config, message):
    (tmp_path / "c.toml").write_text(config)
    (tmp_path / "empty").mkdir()
    save_file({}, "newer", {"cloudhpc": '{"format": "model", "format_version": 2, "cloudhpc_version": "9.0"}'})
    assert command(f"{line} --out out.nc") == 2
    *greeting, error = capsys.readouterr().err.splitlines()
    assert len(greeting) == line.startswith("train")
    assert error.startswith("Error: ")
    assert message in error
    assert sorted(path.name for path in tmp_path.iterdir()) == ["c.toml", "empty", "newer"]


def test_nothing_is_written_inside_an_atlas(atlas):
    with pytest.raises(CloudhpcError, match="would spoil an atlas"):
        cloudhpc.export(atlas, atlas / "tables/all.csv")


def test_deepcluster_refuses_a_preset_too_short_to_renew_its_classes(store, tmp_path, monkeypatch):
    presets = cloudhpc.pipeline.train.METHODS["deepcluster"].presets
    monkeypatch.setitem(presets, "small", presets["small"].updated({"steps": 3}))
    with pytest.raises(CloudhpcError, match="Give --epochs"):
        cloudhpc.train("deepcluster", store, tmp_path / "run", preset="small")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_runs_no_code_from_the_file(store, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spoiled = Run(shutil.copytree(trained, tmp_path / "run"))
    torch.save({"step": 1, "weights": Payload()}, spoiled.checkpoint)
    for load in (
        lambda: cloudhpc.cluster(store, spoiled.folder, "model"),
        lambda: cloudhpc.load_model(spoiled.checkpoint),
        lambda: tiny.train("dino", store, "other", init=str(spoiled.checkpoint)),
    ):
        with pytest.raises(CloudhpcError, match=r"checkpoint\.pt: is (damaged|not a cloudhpc model)"):
            load()
    assert not (tmp_path / "ran").exists()
    torch.load(spoiled.checkpoint, weights_only=False)
    assert (tmp_path / "ran").exists()


def test_a_checkpoint_that_holds_its_options_is_a_start(store, tmp_path):
    weights = tiny.train("dino", store, tmp_path / "first", steps=0).load()["weights"]
    torch.save({"teacher": weights, "args": argparse.Namespace(epochs=3)}, tmp_path / "dino.pth")
    started = tiny.train("dino", store, tmp_path / "second", steps=0, seed=1, init=str(tmp_path / "dino.pth"))
    name = "student.backbone.blocks.0.attn.qkv.weight"
    assert started.load()["weights"][name].equal(weights[name])
