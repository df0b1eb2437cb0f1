"""Which device a stage computes on."""

import torch

from cloudhpc.errors import CloudhpcError, require


def pick_device(name: str | None, local_rank: int = 0) -> torch.device:
    """By default a GPU if there is one. A node's ranks take its GPUs in turn."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = torch.device("meta")
    if device.type == "cpu":
        return torch.device("cpu")
    if device.type != "cuda":
        raise CloudhpcError(f"device must be cpu, cuda or cuda:N, not {name!r}")
    count = torch.cuda.device_count()
    require(count > (device.index or 0), f"device {name} was asked for, but PyTorch sees {count} GPUs")
    return torch.device("cuda", local_rank % count if device.index is None else device.index)
