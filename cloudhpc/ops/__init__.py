"""Native kernels, each beside its plain PyTorch definition."""

from cloudhpc.ops.dino import dino_loss
from cloudhpc.ops.nearest import nearest_centroid
from cloudhpc.ops.restoration import restoration_loss

__all__ = ["dino_loss", "nearest_centroid", "restoration_loss"]
