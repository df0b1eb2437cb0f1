import json
import signal

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cloudhpc
from cloudhpc.methods import METHODS
from tests.training.tiny import assert_identical, before_step, learned, signalled, train


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_stopped_run_ends_as_an_unbroken_one(textures, tmp_path, method, precision):
    whole, handler = train(method, textures, tmp_path / "whole", precision=precision), signal.getsignal(signal.SIGTERM)
    for step, number in [(3, signal.SIGTERM), (5, signal.SIGUSR1)]:  # at an epoch's end, and within one
        with signalled(step, number), pytest.raises(cloudhpc.Stopped, match=f"Saved at step {step + 1} of 10"):
            train(method, textures, tmp_path / "broken", precision=precision)
    assert_identical(train(method, textures, tmp_path / "broken", precision=precision, resident_gib=0), whole)
    assert signal.getsignal(signal.SIGTERM) == handler


def test_accumulation_keeps_the_update(textures, tmp_path):
    start, whole, uneven = (
        learned(train("dino", textures, tmp_path / str(i), batch_size=13, **settings))
        for i, settings in enumerate([{"steps": 0}, {}, {"micro_batch_size": 5}])
    )
    assert (uneven - whole).norm() < 1e-3 * (whole - start).norm()


def test_a_nan_keeps_the_last_good_checkpoint_and_a_repeat_goes_on_from_it(textures, tmp_path):
    settings = {"steps": 50, "checkpoint_minutes": 0}
    with (
        before_step(25, lambda _, batch: batch.patches.fill_(torch.nan)),
        pytest.raises(cloudhpc.CloudhpcError, match="diverged"),
    ):
        train("deepcluster", textures, tmp_path / "run", **settings)
    assert torch.load(tmp_path / "run/checkpoint.pt")["step"] == 20
    assert_identical(*(train("deepcluster", textures, tmp_path / name, **settings) for name in ("run", "whole")))


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("dino", {"teacher_temperature": 50}, "uniform output, with the loss at ln K = 3.47"),
        ("dino", {"teacher_temperature": 0.001, "center_momentum": 1}, "one constant output"),
        ("deepcluster", {"temperature": 1000}, "loss at ln k = 1.10"),
    ],
)
def test_collapse_is_named_and_then_stops_the_run(textures, tmp_path, caplog, monkeypatch, method, settings, message):
    monkeypatch.setattr("cloudhpc.training.watch.STEPS_TO_WARN", 20)
    monkeypatch.setattr("cloudhpc.training.watch.STEPS_TO_STOP", 60)
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        train(method, textures, tmp_path, steps=400, **settings)
    assert caplog.text.count(message) == 1


def test_metrics_reach_the_log_the_file_and_tensorboard(textures, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("cloudhpc.progress.SECONDS_BETWEEN_LINES", 0)
    caplog.set_level("INFO", "cloudhpc")
    run = train("dino", textures, tmp_path, steps=30, tensorboard=True)
    lines = [json.loads(line) for line in run.metrics.read_text().splitlines()]
    assert [line["step"] for line in lines] == [20, 30]
    assert all(word in caplog.text for word in ("World size 1", "images/s", "data wait", "GiB", "<00:0"))
    assert "\r" not in caplog.text
    found = {
        event.step: event.value for event in EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    }
    assert found == pytest.approx({line["step"]: line["loss"] for line in lines})
