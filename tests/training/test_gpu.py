"""What only a GPU shows: that its graphs and its ranks make the update that plain passes make."""

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

from cloudhpc.training.passes import Replay
from cloudhpc.training.schedules import Moment
from tests.training.test_stepper import every_method, losses, started

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def weights(stepper):
    return torch.cat([weight.detach().flatten() for weight in stepper.method.parameters()]).cpu()


def update(method, device, **settings):
    """Over three epochs of one step, each on other patches. TF32 would blur the comparison."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        stepper, batch = started(method, device, **{"precision": "fp32"} | settings)
        before, found = weights(stepper), []
        for step in range(1, 4):
            batch = batch._replace(patches=batch.patches.rot90(1, (2, 3)) * 0.9)
            stepper.method.before_epoch(Moment(step, 40, 1), iter(()), stepper.team)
            found.append(losses(stepper, batch, [step]))
    assert any(isinstance(part, Replay) for part in stepper.network.modules()) == stepper.method.settings.cuda_graphs
    return torch.cat(found), weights(stepper) - before, [buffer.cpu() for buffer in stepper.method.buffers()]


def assert_same_update(found, expected):
    assert_close(found[0], expected[0], rtol=1e-3, atol=0)
    assert (found[1] - expected[1]).norm() < 0.02 * expected[1].norm()


@every_method
@pytest.mark.parametrize("largest", [8, 3], ids=["one pass", "uneven passes"])
@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_graphs_change_nothing(method, largest, precision):
    settings = {"micro_batch_size": largest, "precision": precision}
    found, expected = (update(method, "cuda", cuda_graphs=graphs, **settings) for graphs in (True, False))
    assert_same_update(found, expected)
    assert_close(found[2], expected[2], rtol=1e-2, atol=1e-3)


def test_recomputed_angles_replay():
    assert_same_update(
        *(update("ricc", device, invariance_angles="all", cuda_graphs=device == "cuda") for device in ("cuda", "cpu"))
    )


def one_of_two(rank, folder, methods, graphs):
    gpus = torch.cuda.device_count()
    torch.cuda.set_device(rank % gpus)
    backend = "cpu:gloo,cuda:nccl" if gpus > 1 else "gloo"  # NCCL won't share a GPU
    dist.init_process_group(backend, f"file://{folder}/meeting", rank=rank, world_size=2)
    for method in methods:
        found = update(method, "cuda", rank=rank, ranks=2, cuda_graphs=graphs, **methods[method])
        torch.save(found, folder / f"{method}{rank}")
    dist.destroy_process_group()


@pytest.mark.parametrize("graphs", [False, True])
def test_two_ranks_on_gpus_make_the_update_of_one_cpu(tmp_path, graphs):
    methods = {"ricc": {"micro_batch_size": 2}, "dino": {"micro_batch_size": 2}, "deepcluster": {"micro_batch_size": 4}}
    torch.multiprocessing.spawn(one_of_two, (tmp_path, methods, graphs), nprocs=2)
    for method, settings in methods.items():
        first, second = (torch.load(tmp_path / f"{method}{rank}") for rank in range(2))
        assert torch.equal(first[1], second[1])
        assert_same_update(first, update(method, "cpu", cuda_graphs=False, **settings))
