"""Fails unless torch, cuDNN and our kernels have code for each architecture: check.py "70 80". It needs no GPU."""

import sys

import torch

from cloudhpc import _native

FIRST_CUDNN_WITHOUT_V100 = 91100


def lacking(arch: int) -> list[str]:
    # torch.cuda.get_arch_list() is empty without a GPU.
    in_torch = f"sm_{arch}" in (torch._C._cuda_getArchFlags() or "").split()
    in_cudnn = arch > 70 or (torch.backends.cudnn.version() or 0) < FIRST_CUDNN_WITHOUT_V100
    parts = {f"torch {torch.__version__}": in_torch, "cuDNN": in_cudnn, "cloudhpc": arch in _native.cuda_archs()}
    return [f"{part} has no code for sm_{arch}" for part, present in parts.items() if not present]


if __name__ == "__main__":
    if faults := [fault for arch in sys.argv[1].split() for fault in lacking(int(arch))]:
        sys.exit("\n".join(faults))
    print(f"torch, cuDNN and cloudhpc have code for: {sys.argv[1]}")
