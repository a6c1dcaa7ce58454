"""The processes that train one model: one, or as many as `torchrun` started."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")

# The others wait while the leader searches for crosses, validates or writes a checkpoint.
_PATIENCE = timedelta(hours=2)
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Workers:
    """Every worker holds the whole model, and takes its share of each batch."""

    rank: int = 0
    count: int = 1
    device: torch.device = _CPU

    @property
    def is_leader(self) -> bool:
        """Only the leader validates, prints and writes."""
        return self.rank == 0

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite every worker's tensors with the leader's."""
        if self.count > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, 0)

    def broadcast_value(self, value: T) -> T:
        """The `value` that the leader gave."""
        values = [value]
        if self.count > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def sum_gradients(self, parameters: Iterable[Tensor]) -> None:
        if self.count == 1:
            return
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        dense = [gradient for gradient in gradients if not gradient.is_sparse]
        flat = torch.cat([gradient.flatten() for gradient in dense])
        for summed in (flat, *(gradient for gradient in gradients if gradient.is_sparse)):
            distributed.all_reduce(summed)
        parts = torch.split(flat, [gradient.numel() for gradient in dense])
        for gradient, part in zip(dense, parts, strict=True):
            gradient.copy_(part.view_as(gradient))


@contextmanager
def join_workers(device: torch.device) -> Iterator[Workers]:
    if not distributed.is_available() or not distributed.is_torchelastic_launched():
        yield Workers(device=device)
        return
    # Gloo, also on CUDA, because NCCL does not sum sparse gradients.
    distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield Workers(distributed.get_rank(), distributed.get_world_size(), device)
    finally:
        distributed.destroy_process_group()
