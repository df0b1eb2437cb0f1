import numpy as np
import pytest
import torch
from torch.testing import assert_close

from cloudhpc.parallel.team import Team
from cloudhpc.store.patches import PatchStore
from cloudhpc.store.scaling import Scaling
from cloudhpc.training.batches import Batches, Lanes


@pytest.mark.parametrize(("patches", "batch_size"), [(45, 12), (48, 12), (12, 12), (13, 12), (7, 1)])
def test_an_epoch_has_every_patch_and_a_batch_none_twice(patches, batch_size):
    for number in range(5):
        epoch = Lanes(patches, batch_size, seed=1).epoch(number)
        assert set(epoch.flat) == set(range(patches))
        assert all(len(set(batch)) == batch_size for batch in epoch)


def test_batches_are_mixed_anew_each_epoch():
    lanes = Lanes(10_000, 100, seed=0)
    assert max(len(set(lanes.indices(0)) & set(later)) for later in lanes.epoch(1)) < 10


@pytest.mark.parametrize("resident_gib", [None, 0])
def test_ranks_hold_separate_shards_that_make_the_same_batches(textures, device, resident_gib):
    store, lanes = PatchStore(textures), Lanes(45, 12, seed=0)
    scaling = Scaling.learn(store)
    ranks = [Batches(store, scaling, lanes, 3, Team(device, rank, 5)) for rank in range(5)]
    for batches in ranks:
        batches.settle(resident_gib, halved=False)
    assert sorted(np.concatenate([batches.shard for batches in ranks])) == list(range(45))
    assert sum(len(batches.resident) for batches in ranks if batches.resident is not None) == (resident_gib != 0) * 45
    everything = torch.from_numpy(scaling.apply(store.pixels[:], store.platforms))
    streams = (batches.stream(range(2, 9)) for batches in [Batches(store, scaling, lanes, 3, Team()), *ranks])
    for whole, *parts in zip(*streams, strict=True):
        assert_close([torch.cat(field).cpu() for field in zip(*parts, strict=True)], list(whole), rtol=0, atol=0)
        assert torch.equal(whole.patches, everything[whole.indices])
