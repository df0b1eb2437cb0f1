import pytest
import timm
import torch
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from cloudhpc.methods import vit

TINY = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2, "num_classes": 0}


def outcome(network, images):
    with FlopCounterMode(display=False) as counter:
        features = network(images)
    gradients = torch.autograd.grad(features[:, 0].sum(), [*network.parameters()])
    return (features, dict(zip(network.state_dict(), gradients, strict=True))), counter.get_total_flops()


@pytest.mark.parametrize(
    ("name", "options", "saves"),
    [
        ("vit_tiny_patch16_224", {}, True),
        ("vit_tiny_patch16_224", {"init_values": 0.5, "reg_tokens": 2}, True),
        ("vit_tiny_patch16_224", {"global_pool": "avg"}, False),
        ("deit_tiny_distilled_patch16_224", {}, False),
    ],
)
def test_trimming_changes_neither_features_nor_gradients(name, options, saves):
    network, images = timm.create_model(name, **TINY | options).double(), torch.randn(3, 3, 32, 32).double()
    expected, before = outcome(network, images)
    vit.trim(network)
    found, after = outcome(network, images)
    assert_close(found, expected)
    assert (after < before) == saves
