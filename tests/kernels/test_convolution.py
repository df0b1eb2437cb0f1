import sys

import pytest
import torch
from torch import nn

from cloudhpc import _native
from cloudhpc.methods.autoencoder import Autoencoder, Disc
from cloudhpc.methods.ricc_features import DecoderFeatures
from cloudhpc.ops.convolution import PackedConvolutions
from tests.pipeline.launch import run


@pytest.mark.parametrize("side", [2, 4, 6, 12])
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(1, 1, 32), (8, 7, 64), (19, 32, 96), (3, 96, 32)])
@pytest.mark.parametrize("kind", ["same", "halved", "doubled"])
@torch.no_grad()
def test_each_layer_is_pytorchs(kind, batch, inputs, outputs, side):
    torch.manual_seed(side)
    if kind == "doubled":
        layer = nn.ConvTranspose2d(inputs, outputs, 3, 2, 1, 1)
    else:
        layer = nn.Conv2d(inputs, outputs, 3, 1 + (kind == "halved"), 1)
    layers, images = nn.Sequential(layer, nn.LeakyReLU(0.3)), torch.randn(batch, inputs, side, side)
    found = PackedConvolutions(list(layers), side)(images)
    torch.testing.assert_close(found, layers.double()(images.double()).permute(0, 2, 3, 1).float(), atol=3e-5, rtol=0)


@torch.no_grad()
def test_the_papers_feature_is_within_rounding_wherever_a_patch_lies():
    torch.manual_seed(0)
    network, patches = Autoencoder(6, 32), torch.randn(11, 6, 64, 64)
    for layer in network.modules():
        if hasattr(layer, "stride"):  # or the signal would fade, and leave only the biases
            nn.init.kaiming_normal_(layer.weight, 0.3)
    encoder = DecoderFeatures(Disc(64), network)
    found = encoder(patches)
    assert torch.equal(encoder(patches[9:]), found[9:])
    exact = encoder.double()(patches.double())
    assert 0 < (found - exact).norm() < 2e-5 * (exact - exact.mean(dim=0)).norm()


def test_narrow_vectors():
    run(sys.executable, "-m", "pytest", "-q", __file__, "-k", "pytorchs and 19", CLOUDHPC_VECTOR_BITS="128")


@pytest.mark.parametrize(
    ("place", "shape"),
    [(0, (4, 4, 7, 32)), (0, (4, 2, 8, 32)), (1, (36, 2, 16, 16)), (1, (8, 2, 32, 16)), (3, (2, 2, 8, 32))],
)
def test_wrong_shapes_are_refused(place, shape):
    arrays = [torch.zeros(one) for one in [(4, 4, 8, 32), (36, 2, 32, 16), 32, (4, 4, 8, 32)]]
    _native.convolution(*arrays, 0.3)
    arrays[place] = torch.zeros(shape)
    with pytest.raises(ValueError, match="match"):
        _native.convolution(*arrays, 0.3)
