"""The peer: labelling as a careful scientist would script it, with pyhdf, NumPy and eager PyTorch.

    python -m benchmarks.plain_label GRANULES MODEL OUT.parquet [published]

It takes a paper-preset model and imports nothing from cloudhpc, so the tests use it as a reference too.
"""

import json
import sys
from pathlib import Path

import pandas as pd
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file

from benchmarks.plain_modis import cut


def features(x: torch.Tensor, tensors: dict[str, torch.Tensor]) -> torch.Tensor:
    def pair(layer: str, first: str = "weight", second: str = "bias") -> tuple[torch.Tensor, torch.Tensor]:
        return tensors[f"network.{layer}.{first}"], tensors[f"network.{layer}.{second}"]

    def conv(x: torch.Tensor, layer: str, stride: int = 1) -> torch.Tensor:
        return F.conv2d(x, *pair(layer), stride, 1)

    def norm(x: torch.Tensor, layer: str) -> torch.Tensor:
        return F.batch_norm(x, *pair(layer, "running_mean", "running_var"), *pair(layer))

    def leaky(x: torch.Tensor) -> torch.Tensor:
        return F.leaky_relu_(x, 0.3)

    def up(x: torch.Tensor, stage: int) -> torch.Tensor:
        return leaky(F.conv_transpose2d(x, *pair(f"decoder.{stage}.0"), 2, 1, 1))

    offsets = torch.arange(64) - 31.5
    disc = (32 - torch.hypot(offsets[:, None], offsets)).clamp(0, 1) / 4
    x = F.avg_pool2d(F.avg_pool2d(x, 2) * disc, 2)
    for layer in (0, 2, 4):
        x = leaky(conv(x, f"encoder.0.{layer}"))
    for stage in (1, 2, 3, 4):
        x = leaky(norm(conv(x, f"encoder.{stage}.0", 2), f"encoder.{stage}.1"))
        x = leaky(conv(leaky(conv(x, f"encoder.{stage}.3")), f"encoder.{stage}.5"))
    for stage in (0, 1):
        x = leaky(conv(up(x, stage), f"decoder.{stage}.2"))
        x = leaky(norm(conv(x, f"decoder.{stage}.4"), f"decoder.{stage}.5"))
    return up(x, 2).permute(0, 2, 3, 1).flatten(1)


@torch.inference_mode()
def label(granules: Path, model: Path, published: bool = False) -> pd.DataFrame:
    tensors = load_file(model)
    with safe_open(model, "pt") as file:
        scaling = json.loads(file.metadata()["cloudhpc"])["scaling"]
    tables = []
    for platform, pixels, columns in cut(granules, published):
        mean, std = (torch.tensor(scaling[part][platform])[:, None, None] for part in ("mean", "std"))
        x = features((torch.from_numpy(pixels) - mean) / std, tensors)
        distance, index = torch.cdist(x, tensors["centroids"]).min(dim=1)
        tables.append(pd.DataFrame({"label": index.numpy() + 1, "distance": distance.numpy(), **columns}))
    return pd.concat(tables, ignore_index=True)


if __name__ == "__main__":
    label(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[4:] == ["published"]).to_parquet(sys.argv[3])
