from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import nn
from torch.testing import assert_close

from cloudhpc.methods.autoencoder import Autoencoder
from cloudhpc.methods.ricc import Ricc, RiccSettings
from cloudhpc.training.batches import Batch
from tests.kernels import references


def made(device="cpu", shape=(2, 64, 64), **settings):
    """A network in evaluation mode whose output depends on its input, and smooth patches for it."""
    torch.manual_seed(0)
    method = Ricc(RiccSettings(width=2, **settings), shape, 3)
    for layer in method.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(layer.weight)
            layer.weight.data *= 1.3
        elif isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.uniform_(-0.2, 0.2), layer.running_var.uniform_(0.5, 2)
    patches = F.interpolate(torch.randn(3, shape[0], 6, 6), shape[1:], mode="bicubic")
    return method.to(device).eval(), patches.to(device)


def step(method, patches, seed=0):
    noise = torch.rand(len(patches), method.draws, generator=torch.Generator().manual_seed(seed))
    return method(Batch(patches, None, noise.to(patches.device)))


def encoder_of(method, patches):
    return Ricc.make_encoder(method.settings, patches.shape[1:], method.network.state_dict()).to(patches.device)


def test_the_paper_preset_has_the_published_sizes():
    assert round(sum(weight.numel() for weight in Autoencoder(6, 32).encoder.parameters()) / 1e6, 2) == 7.86
    method, patches = Ricc(Ricc.presets["paper"], (6, 64, 64), 2), torch.zeros(2, 6, 64, 64)
    assert method.network.encoder(patches[..., ::2, ::2]).shape == (2, 512, 2, 2)
    assert encoder_of(method, patches)(patches).shape == (2, 16 * 16 * 64)


def test_with_all_angles_the_loss_is_the_published_one(device):
    method, patches = made(device, angles=12, invariance_angles="all")
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        terms = step(method, patches)
        gradients = torch.autograd.grad(terms["invariance"], [*method.parameters()])

        images = method.disc(patches).cpu().numpy()
        turned = [
            ndimage.rotate(images, angle, axes=(2, 3), reshape=False, order=1, mode="grid-constant")
            for angle in range(0, 360, 30)
        ]
        outputs = torch.stack([method.network(F.avg_pool2d(torch.tensor(one, device=device), 2)) for one in turned])
        invariance = (outputs - outputs[0]).square().mean()
        expected = torch.autograd.grad(invariance, [*method.parameters()])
    restoration = references.restoration(outputs[0].detach().cpu().numpy(), images, 12)[0].mean()
    assert invariance > 1e-3
    assert terms["loss"].item() == pytest.approx(32 * invariance.item() + 80 * restoration, rel=1e-4)
    gradients, expected = (torch.cat([one.flatten() for one in side]) for side in (gradients, expected))
    assert (gradients - expected).norm() < 0.01 * expected.norm()


@torch.no_grad()
def test_sampled_angles_estimate_the_invariance_term_and_leave_the_minimum_alone():
    method, patches = made(angles=8, invariance_angles="all")
    exact = step(method, patches)
    method.settings = replace(method.settings, invariance_angles=1)
    sampled = [step(method, patches, seed) for seed in range(200)]
    estimates = np.array([terms["invariance"].item() for terms in sampled])
    assert abs(estimates.mean() - exact["invariance"].item()) < 4 * estimates.std() / 200**0.5 < estimates.mean() / 8
    assert_close(sampled[0]["restoration"], exact["restoration"])


@pytest.mark.parametrize("feature", ["decoder", "pooled"])
@pytest.mark.parametrize("shape", [(1, 7, 7), (3, 50, 50), (20, 256, 256)])
def test_features_of_any_patch_shape_ignore_the_corners_and_other_patches(device, feature, shape):
    method, patches = made(device, shape, feature=feature)
    encoder, changed = encoder_of(method, patches), patches.clone()
    changed[1:] = 0
    if shape[-1] > 32:
        changed[0, :, 0, 0] = 100
    assert encoder(changed).isfinite().all()
    assert_close(encoder(changed)[0], encoder(patches)[0])
    assert not torch.allclose(encoder(patches)[0], encoder(patches)[1])
