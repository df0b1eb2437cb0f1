"""One update: mixed precision, accumulation and the reduction over ranks. It never waits for the device."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from cloudhpc.parallel.team import Team
from cloudhpc.training import fused
from cloudhpc.training.batches import Batch
from cloudhpc.training.method import Method, Terms
from cloudhpc.training.passes import Pass, Replay
from cloudhpc.training.schedules import Moment

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def precision_for(device: torch.device) -> str:
    """By compute capability: PyTorch also claims bf16 where it only emulates it, as on a V100."""
    major = torch.cuda.get_device_capability(device)[0] if device.type == "cuda" else 0
    return "bf16" if major >= 8 else "fp16" if major == 7 else "fp32"


class Stepper:
    def __init__(self, method: Method, team: Team) -> None:
        self.method, self.team = method.to(team.device).train(), team
        self.precision = method.settings.precision
        if self.precision == "auto":  # one for all ranks, or they would scale their gradients differently
            self.precision = min(team.gather(precision_for(team.device)), key=list(DTYPES).index)
        fused.use_apex_layer_norm(method, team.device)
        self.optimizer = method.make_optimizer()
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=self.precision == "fp16")
        self.network: nn.Module = Pass(method, self.autocast())
        self.largest_pass = method.settings.micro_batch_size or method.largest_pass(team.device)
        if team.device.type == "cuda" and method.settings.cuda_graphs:
            self.network = Replay(method, self.autocast(), self.passes(self._example()))
        if team.size > 1:
            # The successor of broadcast_buffers is newer than the V100's PyTorch.
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                self.network = DistributedDataParallel(self.network, broadcast_buffers=False, init_sync=False)
            if team.device.type == "cpu":
                self.network.register_comm_hook(None, _mean_in_float64)

    def state(self) -> dict[str, Any]:
        optimizer = fused.portable_state(self.optimizer)
        return {"weights": self.method.state_dict(), "optimizer": optimizer, "scaler": self.scaler.state_dict()}

    def load(self, state: Mapping[str, Any]) -> None:
        self.method.load_state_dict(state["weights"])
        if "optimizer" in state:
            fused.load_portable_state(self.optimizer, state["optimizer"])
        if state.get("scaler"):
            self.scaler.load_state_dict(state["scaler"])

    def autocast(self) -> torch.autocast:
        # A graph can't use cached casts of the weights.
        return torch.autocast(self.team.device.type, DTYPES[self.precision], self.mixed, cache_enabled=False)

    @property
    def mixed(self) -> bool:
        return self.precision != "fp32"

    def passes(self, batch: Batch) -> Iterator[Batch]:
        count = -(-len(batch.patches) // self.largest_pass)
        return map(Batch, *(part.tensor_split(count) for part in batch))

    def __call__(self, batch: Batch, moment: Moment) -> Terms:
        terms = self._accumulate(batch)
        self.scaler.unscale_(self.optimizer)
        with torch.no_grad():
            self.method.prepare_update(self.optimizer, moment)
            self._update()
            self.scaler.update()
            self.method.zero_grad(set_to_none=False)  # apex's optimizers don't take this argument
            return terms | self.method.after_update(terms, moment)

    def _example(self) -> Batch:
        """Shaped like this rank's part of a batch."""
        method, places = self.method, self.team.part(self.method.settings.batch_size)
        count = places.stop - places.start
        with self.team.device:
            return Batch(torch.randn(count, *method.patch_shape), torch.arange(count), torch.rand(count, method.draws))

    def _accumulate(self, batch: Batch) -> Terms:
        """Each pass counts by its share of the whole batch, so that ranks and passes may be uneven."""
        totals: Terms = {}
        passes = list(self.passes(batch))
        for part in passes:
            share, later = len(part.patches) / self.method.settings.batch_size, part is not passes[-1]
            with (
                self.network.no_sync() if later and isinstance(self.network, DistributedDataParallel) else nullcontext()
            ):
                terms = self.network(part)
                self.scaler.scale(terms["loss"] * (share * self.team.size)).backward()
            totals = {name: totals.get(name, 0) + share * term.detach().float() for name, term in terms.items()}
        summed = self.team.sum(torch.cat([total.flatten() for total in totals.values()]))
        pieces = summed.split([total.numel() for total in totals.values()])
        return {name: piece.view_as(total) for (name, total), piece in zip(totals.items(), pieces, strict=True)}

    def _update(self) -> None:
        if not (self.scaler.is_enabled() and fused.has_apex(self.team.device)):
            self.scaler.step(self.optimizer)
            return
        # apex can't skip a step without asking the host, so an overflow counts as a zero gradient.
        gradients = [weight.grad for weight in self.method.parameters() if weight.grad is not None]
        overflowed = ~nn.utils.get_total_norm(gradients).isfinite()
        for gradient in gradients:
            gradient.masked_fill_(overflowed, 0)
        self.optimizer.step()


def _mean_in_float64(_: None, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP regroups its buckets after a start's first step. In float32, that would show in a resumed run."""
    total = dist.all_reduce(bucket.buffer().double(), async_op=True).get_future()
    return total.then(lambda done: (done.value()[0] / dist.get_world_size()).float())
