import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from cloudhpc.ops import dino, dino_loss
from tests.kernels import references

both = pytest.mark.parametrize("function", [dino_loss, dino.definition])
GRADIENT_TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-3, torch.bfloat16: 1e-2}


def logits(sizes, device, dtype=torch.float32, spread=0.3):
    students, teachers, batch, width = sizes
    torch.manual_seed(width)
    student, teacher = ((spread * torch.randn(n, batch, width)).to(device, dtype) for n in (students, teachers))
    return student.requires_grad_(), teacher, 0.1 * torch.randn(width).to(device)


def expected_of(*inputs, **temperatures):
    return references.dino(*(tensor.detach().double().cpu().numpy() for tensor in inputs), **temperatures)


@both
@pytest.mark.parametrize("dtype", GRADIENT_TOLERANCE)
@pytest.mark.parametrize("sizes", [(2, 2, 1, 1), (2, 1, 3, 7), (2, 2, 5, 1025), (6, 2, 9, 333), (3, 3, 2, 65_537)])
def test_agrees_with_float64(function, dtype, sizes, device):
    inputs = logits(sizes, device, dtype)
    loss, mean = function(*inputs, 0.2, 0.07)
    (1024 * loss).backward()
    expected, expected_mean, gradient = expected_of(*inputs, student_temp=0.2, teacher_temp=0.07)
    assert loss.dtype == mean.dtype == torch.float32
    assert not mean.requires_grad
    assert_allclose(loss.item(), expected, rtol=2e-5)
    assert_allclose(mean.cpu(), expected_mean, atol=1e-6)
    floor = 1024 * 1e-6 * np.abs(gradient).max()
    assert_allclose(inputs[0].grad.double().cpu(), 1024 * gradient, rtol=GRADIENT_TOLERANCE[dtype], atol=floor)


def test_agrees_with_lightly(monkeypatch):
    monkeypatch.setenv("LIGHTLY_DID_VERSION_CHECK", "True")  # or importing it calls home
    peer = pytest.importorskip("lightly.loss").DINOLoss(500, 0.05, 0.05, 0, student_temp=0.1, center_momentum=0.9)
    center = torch.zeros(500)
    for views in (2, 5):
        student, teacher, _ = logits((views, 2, 6, 500), "cpu")
        loss, mean = dino_loss(student, teacher, center)
        theirs = peer(list(teacher), list(student), epoch=0)
        assert_close(*([one, *torch.autograd.grad(one, student)] for one in (loss, theirs)))
        center = center.lerp(mean, 0.1)
        assert_close(center, peer.center.flatten())


@pytest.mark.parametrize("dtype", GRADIENT_TOLERANCE)
@pytest.mark.parametrize("spread", [0, 1e4])
def test_constant_and_huge_logits(dtype, spread, device):
    inputs = logits((2, 2, 4, 100), device, dtype, spread)
    loss, _ = dino_loss(*inputs)
    loss.backward()
    assert_allclose(loss.item(), expected_of(*inputs)[0], rtol=1e-4)
    assert inputs[0].grad.isfinite().all()


def test_loss_scaling_rescues_small_fp16_gradients(device):
    inputs = logits((2, 2, 256, 8192), device, torch.float16, spread=0.001)
    inputs[2].zero_()
    (65536 * dino_loss(*inputs)[0]).backward()
    gradient = expected_of(*inputs)[2]
    assert np.median(np.abs(gradient)) < 6e-8  # fp16's smallest
    assert np.median(np.abs(inputs[0].grad.double().cpu().numpy() / (65536 * gradient) - 1)) < 1e-3


@both
@pytest.mark.parametrize("spoiled", range(3))
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_bad_value_reaches_the_loss(function, spoiled, value, device):
    inputs = logits((2, 2, 3, 50), device)
    inputs[spoiled].data.view(-1)[17] = -value if spoiled == 2 else value
    assert not function(*inputs)[0].isfinite()


def test_strided_and_mixed_inputs(device):
    student, teacher, center = logits((2, 2, 4, 64), device)
    inputs = student[..., ::2], teacher.half()[..., ::2], center[None, None, ::2]
    assert_close(dino_loss(*inputs), dino.definition(*inputs))


def test_traces_under_torch_compile(device):
    compiled = torch.compile(dino_loss, fullgraph=True, backend="inductor" if device.type == "cuda" else "aot_eager")
    for batch in (4, 7):  # the second is traced with a dynamic shape
        inputs = logits((3, 2, batch, 40), device)
        results = (function(*inputs) for function in (compiled, dino_loss))
        assert_close(*([*result, *torch.autograd.grad(result[0], inputs[0])] for result in results))
    torch.library.opcheck(dino._forward, (*inputs, 0.1, 0.05))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_replays_in_a_cuda_graph():
    captured = torch.cuda.make_graphed_callables(lambda *inputs: dino_loss(*inputs)[0], logits((2, 2, 4, 99), "cuda"))
    inputs = logits((2, 2, 4, 99), "cuda", spread=1)
    losses = captured(*inputs), dino_loss(*inputs)[0]
    assert_close(*([loss, *torch.autograd.grad(loss, inputs[0])] for loss in losses))


@pytest.mark.parametrize(
    ("student", "teacher", "width", "message"),
    [
        ((4, 8), (4, 8), 8, "views, batch, K"),
        ((2, 4, 8), (2, 3, 8), 8, "views, batch, K"),
        ((2, 4, 8), (2, 4, 8), 7, "centre"),
        ((1, 4, 8), (1, 4, 8), 8, "2 views"),
        ((2, 4, 8), (3, 4, 8), 8, "at least the teacher's"),
    ],
)
def test_bad_arguments(student, teacher, width, message):
    with pytest.raises(ValueError, match=message):
        dino_loss(torch.ones(student), torch.ones(teacher), torch.ones(width))
