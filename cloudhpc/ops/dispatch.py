"""Which devices have compiled kernels, and how arrays reach them."""

import logging
import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from cloudhpc import _native

log = logging.getLogger(__name__)


def has_kernels(device: torch.device) -> bool:
    return _runs_on_gpu(device) if device.type == "cuda" else device.type == "cpu"


has_kernels._dynamo_marked_constant = True  # type: ignore[attr-defined]  # as assume_constant_result, less its import


@cache
def _runs_on_gpu(device: torch.device) -> bool:
    if _native.kernels_run_on(device.index):
        return True
    major, minor = torch.cuda.get_device_capability(device)
    log.warning(
        f"No compiled kernels run on {torch.cuda.get_device_name(device)}, so the slower PyTorch definitions "
        f"are used. To rebuild, put an nvcc that suits the driver on PATH and run, in the source folder: "
        f"CLOUDHPC_CUDA_ARCHS={major}{minor} pip install --force-reinstall --no-deps ."
    )
    return False


def stream_of(tensor: torch.Tensor) -> int:
    return torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0


def capsules(*tensors: torch.Tensor) -> list[Any]:
    """Bare DLPack capsules. Unlike __dlpack__ they don't synchronise: kernels use the caller's stream."""
    return [to_dlpack(tensor) for tensor in tensors]


def _is_cupy(array: Any) -> bool:
    return type(array).__module__.partition(".")[0] == "cupy"


def as_tensor(array: Any) -> torch.Tensor:
    """A NumPy, torch or CuPy array as a tensor, sharing its memory where it can."""
    if isinstance(array, torch.Tensor):
        return array.detach()
    if _is_cupy(array):
        return torch.from_dlpack(array if array.flags.c_contiguous else array.copy())
    array = np.asarray(array)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # read-only arrays are only read
        return torch.from_numpy(np.asarray(array, array.dtype.newbyteorder("="), order="C"))


def like(tensor: torch.Tensor, model: Any) -> Any:
    """The tensor as the same kind of array as `model`."""
    if isinstance(model, torch.Tensor):
        return tensor
    if _is_cupy(model):
        import cupy

        return cupy.from_dlpack(tensor)
    return tensor.cpu().numpy()


def working_dtype(*tensors: torch.Tensor) -> torch.dtype:
    """float32 where it holds the values exactly, else float64."""
    if any(tensor.is_complex() for tensor in tensors):
        raise TypeError("complex values are not supported")
    narrow = all(tensor.dtype == torch.float32 or tensor.element_size() <= 2 for tensor in tensors)
    return torch.float32 if narrow else torch.float64
