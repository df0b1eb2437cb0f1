import copy
import math
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
import xarray as xr
from safetensors.torch import save_file
from scipy import ndimage
from torch.testing import assert_close

import cloudhpc
from cloudhpc.methods import views
from cloudhpc.methods.deepcluster import DeepCluster, larc
from cloudhpc.methods.dino import Dino
from cloudhpc.store.run import Run
from cloudhpc.training.batches import Batch
from cloudhpc.training.schedules import Moment
from tests.training.test_stepper import started
from tests.training.tiny import SETTINGS, before_step, signalled, train


@pytest.mark.parametrize(("name", "tokens"), [("vit_small_patch16_224", 144), ("vit_small_patch8_224", 576)])
def test_dinos_paper_preset(name, tokens):
    method = Dino(replace(Dino.presets["paper"], backbone=name), (1, 256, 256), 1)
    network, batch = method.student, Batch(torch.randn(1, 1, 256, 256), None, torch.rand(1, method.draws))
    assert network.backbone.pos_embed.shape == (1, tokens + 1, 384)
    assert method.usual_pass * tokens == 64 * 144
    assert network.backbone.patch_embed.proj.in_channels == 1
    shapes = [tuple(weight.shape) for weight in network.head.parameters() if weight.ndim == 2]
    assert shapes == [(2048, 384), (2048, 2048), (256, 2048), (8192, 256)]
    assert [view.shape for view in method.settings.two_views(batch)] == [(1, 1, 192, 192)] * 2
    assert max(drop.rate for drop in method.drops) == pytest.approx(0.1)
    assert abs(method(batch)["loss"].item() - math.log(8192)) < 1


def test_deepclusters_paper_preset():
    method = DeepCluster(DeepCluster.presets["paper"], (1, 256, 256), 7)
    assert round(sum(weight.numel() for weight in method.network.backbone.parameters()) / 1e6, 1) == 23.5
    assert method.network(torch.randn(2, 1, 192, 192)).shape == (2, 128)
    assert method.prototypes.shape == (7, 128)


def test_dinos_steps_are_those_of_a_plain_loop():
    stepper, batch = started("dino", "cpu", drop_path=0, max_gradient_norm=0.3, learning_rate=0.1, warmup_epochs=1)
    student, teacher = (copy.deepcopy(network) for network in (stepper.method.student, stepper.method.teacher))
    images, center = torch.cat(stepper.method.settings.two_views(batch)), 0
    optimizer = torch.optim.AdamW([{"params": [weight], "name": name} for name, weight in student.named_parameters()])
    for step in range(6):
        found, progress = stepper(batch, Moment(step, 20, 2))["loss"], (step + 0.5) / 20
        logits, guesses = teacher(images), (student(images) / 0.1).log_softmax(-1)
        loss = -(((logits - center) / 0.05).softmax(-1) * guesses.flip(0)).sum(-1).mean()
        assert_close(found, loss)
        optimizer.zero_grad()
        loss.backward()
        peak, falling = 0.1 * 8 / 256, (1 + math.cos(math.pi * progress)) / 2
        rate = (
            peak * progress * 10 if step < 2 else 1e-6 + (peak - 1e-6) * (1 + math.cos(math.pi * (step - 1.5) / 18)) / 2
        )
        for group in optimizer.param_groups:
            torch.nn.utils.clip_grad_norm_(group["params"], 0.3)
            group["lr"] = 0 if step < 2 and group["name"] == "head.last.weight" else rate
            group["weight_decay"] = 0.4 - 0.36 * falling if group["params"][0].ndim > 1 else 0
        optimizer.step()
        for slow, fast in zip(teacher.parameters(), student.parameters(), strict=True):
            slow.data += 0.05 * falling * (fast.data - slow.data)
        center = 0.9 * center + 0.1 * logits.mean(dim=(0, 1))
    assert_close(stepper.method.center, center)


def test_only_the_students_last_layer_is_frozen_for_the_first_epoch_and_the_centre_is_saved(textures, tmp_path):
    def after(steps):
        with pytest.raises(cloudhpc.Stopped), signalled(steps - 1):
            train("dino", textures, tmp_path, steps=100)
        return Run(tmp_path).load()["weights"]

    start, first, second = train("dino", textures, tmp_path, steps=0).load()["weights"], after(4), after(5)
    assert [name for name in start if "student" in name and start[name].equal(first[name])] == [
        "student.head.last.weight"
    ]
    assert not first["student.head.last.weight"].equal(second["student.head.last.weight"])
    assert first["center"].abs().min() > 0


def test_deepcluster_labels_every_patch_and_keeps_its_class_numbers(textures, tmp_path):
    epochs, settings = [], {"steps": 60, "optimizer": "adamw", "learning_rate": 0.05, "head_width": 64}
    settings["backbone_options"] = {"stem_width": 16, "channels": [32] * 4}
    with before_step(32, lambda stepper, _: epochs.append(stepper.method.labels.clone())):
        weights = train("deepcluster", textures, tmp_path, **settings).load()["weights"]
    assert_close(weights["bank"].norm(dim=1), torch.ones(45))
    assert weights["labels"].bincount(minlength=3).all()
    assert (epochs[0] == weights["labels"]).float().mean() > 0.9
    cloudhpc.cluster(textures, tmp_path, tmp_path / "model")
    labels = xr.load_dataset(cloudhpc.embed(textures, tmp_path / "f.nc", model=tmp_path / "model"))["label"]
    assert np.mean(labels == weights["labels"].numpy() + 1) > 0.8
    with pytest.raises(cloudhpc.CloudhpcError, match="has 3 prototypes, and k is 4"):
        cloudhpc.cluster(textures, tmp_path, tmp_path / "other", k=4, algorithm="prototypes")


def test_larc():
    weights = [torch.nn.Parameter(torch.tensor(values)) for values in ([3.0, 4.0], [0.0, 0.0])]
    for weight in weights:
        weight.grad = torch.tensor([0.0, 2.0])
    with torch.no_grad():
        larc(weights, trust=0.01, decay=0.1)
    assert_close([weight.grad for weight in weights], [torch.tensor([0.3, 2.4]) * 0.05 / 2.5, torch.tensor([0.0, 2.0])])


def test_views_are_crops_from_anywhere_and_may_turn(device):
    patches = torch.randn(3, 2, 16, 16, device=device)
    noise = torch.tensor([[0, 0.9999, 0], [0.5, 0.3, 0.25], [0.5, 0.5, 0.1]], device=device)
    plain, turned = (views.view(patches, 12, noise, rotate) for rotate in (False, True))
    assert torch.equal(
        plain, torch.stack([patches[0, :, :12, 4:], patches[1, :, 2:14, 1:13], patches[2, :, 2:14, 2:14]])
    )
    expected = ndimage.rotate(patches[2].cpu(), 36, axes=(1, 2), reshape=False, order=1, mode="reflect")[:, 2:14, 2:14]
    assert_close(
        turned,
        torch.stack([plain[0], plain[1].rot90(1, (1, 2)), torch.tensor(expected, device=device)]),
        atol=1e-4,
        rtol=0,
    )


@pytest.mark.parametrize("method", ["dino", "deepcluster"])
@pytest.mark.parametrize("channels", [1, 5])
def test_float_channels_reach_the_network_unrounded(method, channels):
    kind = cloudhpc.methods.METHODS[method]
    network = kind(replace(kind.presets["small"], **SETTINGS[method]), (channels, 32, 32), 9)
    weights = network.get_submodule(kind.encoder_prefix.rstrip(".")).state_dict()
    patches = torch.zeros(3, channels, 32, 32)
    patches[1, -1], patches[2, -1] = 1e-3, 2e-3  # far under a step of 8 bits
    assert len(kind.make_encoder(network.settings, patches.shape[1:], weights)(patches).unique(dim=0)) == 3


@pytest.mark.parametrize("channels", [3, 2])
def test_init_from_a_file_and_an_untrained_run_as_a_model(textures, tmp_path, channels):
    source = timm.create_model("vit_tiny_patch16_224", in_chans=channels, **SETTINGS["dino"]["backbone_options"])
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    run = train("dino", textures, tmp_path / "run", steps=0, init=str(tmp_path / "weights.safetensors"))
    model = cloudhpc.cluster(textures, run.folder, tmp_path / "model", k=3)
    assert np.array_equal(model.weights["blocks.1.mlp.fc1.weight"], source.blocks[1].mlp.fc1.weight.detach())
    assert_close(
        F.normalize(torch.tensor(model.weights["patch_embed.proj.weight"])),
        F.normalize(source.patch_embed.proj.weight[:, :2]),
    )


@pytest.mark.parametrize("method", ["dino", "deepcluster"])
def test_init_from_our_own_model_or_checkpoint(textures, tmp_path, method):
    first, feature = train(method, textures, tmp_path / "first"), "backbone" if method == "deepcluster" else None
    cloudhpc.cluster(textures, first.folder, tmp_path / "model.safetensors", k=3)
    expected = xr.load_dataset(cloudhpc.embed(textures, tmp_path / "f.nc", run=first.folder, feature=feature))
    for init in (first.checkpoint, tmp_path / "model.safetensors"):
        run = train(method, textures, tmp_path / "next", steps=0, init=str(init), seed=1, overwrite=True)
        found = cloudhpc.embed(textures, tmp_path / "f.nc", run=run.folder, overwrite=True)
        xr.testing.assert_equal(xr.load_dataset(found), expected)


def test_weights_for_a_shallower_network_are_refused(textures, tmp_path):
    source = timm.create_model("vit_tiny_patch16_224", **SETTINGS["dino"]["backbone_options"] | {"depth": 1})
    torch.save(source.state_dict(), tmp_path / "short.pth")
    with pytest.raises(cloudhpc.CloudhpcError, match=r"short\.pth.*no weights for blocks\.1"):
        train("dino", textures, tmp_path / "run", init=str(tmp_path / "short.pth"))


def test_a_backbone_of_fixed_size_is_refused_before_the_run_is_written(textures, tmp_path):
    options = {"backbone": "swin_tiny_patch4_window7_224", "backbone_options": {"embed_dim": 6, "depths": [1] * 2}}
    with pytest.raises(cloudhpc.CloudhpcError, match="can't take images of 32 pixels"):
        train("dino", textures, tmp_path, **options)
    assert train("dino", textures, tmp_path, steps=1, backbone="deit_tiny_patch16_224").load()["step"] == 1


def test_init_from_a_timm_name(textures, tmp_path, monkeypatch):
    source = timm.create_model("test_resnet")
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: source.state_dict())
    run = train("deepcluster", textures, tmp_path / "run", steps=0, init="test_resnet.r160_in1k")
    model = cloudhpc.cluster(textures, run.folder, tmp_path / "model", k=3)
    assert np.array_equal(model.weights["backbone.layer1.0.conv1.weight"], source.layer1[0].conv1.weight.detach())
    assert model.centroids.shape == (3, source.num_features)  # the projector has learned nothing


@pytest.mark.parametrize(
    ("init", "message"),
    [("vit_smal", "timm has no model"), ("none.pth", "no such file"), ("other.pt", r"other\.pt.*no weights for")],
)
def test_a_wrong_init_costs_no_earlier_run(textures, tmp_path, monkeypatch, init, message):
    monkeypatch.chdir(tmp_path)
    torch.save({"weight": torch.ones(1)}, "other.pt")
    run = train("dino", textures, "run", steps=1)
    with pytest.raises(cloudhpc.CloudhpcError, match=message):
        train("dino", textures, "run", init=init, overwrite=True)
    assert run.load()["step"] == 1
