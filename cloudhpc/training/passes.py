"""A method's forward pass in the run's precision, and its replay from CUDA graphs."""

import gc
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from cloudhpc.training.batches import Batch
from cloudhpc.training.method import Method, Terms


class Pass(nn.Module):
    def __init__(self, method: Method, autocast: torch.autocast) -> None:
        super().__init__()
        self.method, self.autocast = method, autocast

    def forward(self, batch: Batch) -> Terms:
        with self.autocast:
            return self.method(batch)


class Replay(nn.Module):
    """Launching a pass's kernels one by one takes longer than running them, so each size is recorded once.

    Record before any other thread uses the GPU. The terms last only until the next pass.
    """

    def __init__(self, method: Method, autocast: torch.autocast, examples: Iterable[Batch]) -> None:
        super().__init__()
        self.method = method
        self.recorded: dict[int, Any] = {}
        remembered, pool = [buffer.clone() for buffer in method.buffers()], torch.cuda.graph_pool_handle()
        gc.collect()  # freeing an earlier run's graphs would break a recording
        # The weights' autograd nodes stay on the recording's stream, which is harmless.
        torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
        for example in examples:
            if len(example.patches) not in self.recorded:
                arguments: Any = (example,)
                graphed = torch.cuda.make_graphed_callables(Pass(method, autocast), arguments, 2, pool=pool)
                self.recorded[len(example.patches)] = graphed
        for buffer, value in zip(method.buffers(), remembered, strict=True):
            buffer.copy_(value)
        for weight in method.parameters():
            if weight.requires_grad:  # or autograd would adopt the graph's own memory, which each pass overwrites
                weight.grad = torch.zeros_like(weight)

    def forward(self, batch: Batch) -> Terms:
        return self.recorded[len(batch.patches)](batch)
