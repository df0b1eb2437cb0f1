"""Work that timm's plain vision transformer does for nothing."""

from typing import Any

from torch import Tensor, nn


class ClassTokenOnly(nn.Module):
    """A last block: after its attention, only the class token reaches the output. The weights keep their names."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        for name, layer in block.named_children():
            self.add_module(name, layer)

    def forward(self: Any, tokens: Tensor) -> Tensor:
        token = tokens[:, :1] + self.drop_path1(self.ls1(self.attn(self.norm1(tokens))[:, :1]))
        return token + self.drop_path2(self.ls2(self.mlp(self.norm2(token))))


def trim(network: Any) -> None:
    """In place, and the output stays the same. Any other architecture is left alone."""
    from timm.models.vision_transformer import Block, VisionTransformer

    if type(network) is VisionTransformer and network.global_pool == "token" and type(network.blocks[-1]) is Block:
        network.blocks[-1] = ClassTokenOnly(network.blocks[-1])
