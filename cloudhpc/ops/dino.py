"""dino_loss: the student's cross-entropy against the teacher's centred and sharpened softmax."""

from typing import Any

import torch
from torch import Tensor

from cloudhpc import _native
from cloudhpc.ops.dispatch import capsules, has_kernels, stream_of


def dino_loss(
    student: Tensor, teacher: Tensor, center: Tensor, student_temp: float = 0.1, teacher_temp: float = 0.05
) -> tuple[Tensor, Tensor]:
    """The mean, over images and pairs of different views (s, t), of

        -sum(softmax((teacher[t] - center) / teacher_temp) * log_softmax(student[s] / student_temp))

    and the mean (K,) of the teacher's logits, with which to move the centre.

    The logits are (views, batch, K), and the student may have more views after the teacher's. Both results
    are float32 for float32, float16 or bfloat16 logits. Only the student gets a gradient.
    torch.compile treats the temperatures as constants, and compiles again for each new value.
    """
    shapes = f"{tuple(student.shape)}, {tuple(teacher.shape)} and {tuple(center.shape)}"
    if student.ndim != 3 or student.shape[1:] != teacher.shape[1:] or center.numel() != student.shape[2]:
        raise ValueError(f"the logits must be (views, batch, K) and the centre K values; got {shapes}")
    if not teacher.numel() or len(student) < max(2, len(teacher)):
        raise ValueError(f"the student needs 2 views or more, and at least the teacher's; got {shapes}")
    if not (student_temp > 0 and teacher_temp > 0):
        raise ValueError(f"the temperatures must be above 0, not {student_temp} and {teacher_temp}")
    if not student.device == teacher.device == center.device:
        raise ValueError(f"the inputs are on {student.device}, {teacher.device} and {center.device}")

    teacher, center = teacher.detach(), center.detach().flatten()
    dtype = torch.promote_types(student.dtype, teacher.dtype)
    if dtype == torch.float64 or not has_kernels(student.device):
        return definition(student, teacher, center, student_temp, teacher_temp)
    if student.is_cpu or not dtype.is_floating_point:
        dtype = torch.float32
    loss, mean, _ = _forward(student.to(dtype), teacher.to(dtype), center.float(), student_temp, teacher_temp)
    return loss, mean


def definition(
    student: Tensor, teacher: Tensor, center: Tensor, student_temp: float = 0.1, teacher_temp: float = 0.05
) -> tuple[Tensor, Tensor]:
    dtype = torch.promote_types(student.dtype, torch.float32)
    student, teacher = student.to(dtype), teacher.detach().to(dtype)
    targets = ((teacher - center) / teacher_temp).softmax(dim=-1)
    guesses = (student / student_temp).log_softmax(dim=-1)
    pairs = [(t, s) for t in range(len(teacher)) for s in range(len(student)) if s != t]
    losses = [-(targets[t] * guesses[s]).sum(dim=-1) for t, s in pairs]
    return torch.stack(losses).mean(), teacher.mean(dim=(0, 1))


# Custom ops, so that torch.compile traces through the kernels.
@torch.library.custom_op("cloudhpc::dino_loss", mutates_args=())
def _forward(
    student: Tensor, teacher: Tensor, center: Tensor, student_temp: float, teacher_temp: float
) -> tuple[Tensor, Tensor, Tensor]:
    _, mean, softmax = _forward_shapes(student, teacher, center)
    losses = center.new_empty(teacher.shape[:2])
    inputs = capsules(student.contiguous(), teacher.contiguous(), center.contiguous(), softmax)
    _native.dino_loss(*inputs, *capsules(losses, mean), student_temp, teacher_temp, stream_of(student))
    return losses.sum(), mean, softmax


@torch.library.custom_op("cloudhpc::dino_gradient", mutates_args=())
def _gradient(
    upstream: Tensor,
    student: Tensor,
    teacher: Tensor,
    center: Tensor,
    softmax: Tensor,
    student_temp: float,
    teacher_temp: float,
) -> Tensor:
    gradient = _gradient_shape(upstream, student)
    inputs = capsules(student.contiguous(), teacher.contiguous(), center.contiguous(), softmax)
    results = capsules(upstream.reshape(1), gradient)
    _native.dino_gradient(*inputs, *results, student_temp, teacher_temp, stream_of(student))
    return gradient


def _forward_shapes(student: Tensor, teacher: Tensor, center: Tensor, *_: Any) -> tuple[Tensor, ...]:
    rows = (student.shape[0] + teacher.shape[0]) * student.shape[1]
    return center.new_empty(()), center.new_empty(center.shape), center.new_empty(rows, 2)


def _gradient_shape(upstream: Tensor, student: Tensor, *_: Any) -> Tensor:
    return student.new_empty(student.shape)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:3], output[2])
    ctx.temperatures = inputs[3:]
    ctx.mark_non_differentiable(*output[1:])


def _backward(ctx: Any, upstream: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    return _gradient(upstream, *ctx.saved_tensors, *ctx.temperatures), None, None, None, None


_forward.register_fake(_forward_shapes)
_gradient.register_fake(_gradient_shape)
_forward.register_autograd(_backward, setup_context=_remember)
