"""Fits an earlier version's tensors to a network that has more heads."""

import torch
from torch import Tensor, nn

from widerank.features.contract import Array, Tensors, blank
from widerank.features.encoder import Encoder

_SHARED_VALUES = 2  # A counter's last values, its recency and its age, belong to no head.


class AddedHeads:
    """The old heads' logits stay as they were.

    Two things grow: each axis that has a place for every head, and the signals, which gain rates.
    """

    def __init__(self, old: Encoder, new: Encoder, network: nn.Module) -> None:
        self.count = len(new.spec.heads) - len(old.spec.heads)
        self._heads = len(new.spec.heads)
        self._kept_inputs: list[Tensor] = []
        """For each input or layer that takes new signals, which of its columns are old ones."""
        if self.count:
            marked = _new_signals(old, new)
            rows = [*marked.values(), *_as_layers_see(network, marked, new)]
            self._kept_inputs = [torch.from_numpy(row[0] == 0) for row in rows if row.any()]

    def widened(self, old: Tensor, new: Tensor, is_table: bool) -> Tensor:
        """`old` in the shape of `new`, if the heads account for the difference.

        A table keeps its own number of rows. What is new is 0, or for a new head, as in `new`.
        """
        if not self.count:
            return old
        if old.dim() == new.dim() - 1 and self.count == self._heads - 1:
            old = old[..., None]
        if old.dim() != new.dim():
            return old
        for axis in range(int(is_table), old.dim()):
            for kept in self._kept_inputs:
                if (int(kept.sum()), len(kept)) == (old.shape[axis], new.shape[axis]):
                    spread = old.new_zeros(*old.shape[:axis], len(kept), *old.shape[axis + 1 :])
                    old = spread.index_copy(axis, kept.nonzero()[:, 0].to(old.device), old)
        for axis in range(int(is_table), old.dim()):
            if new.shape[axis] - old.shape[axis] == self.count:
                added = new.narrow(axis, old.shape[axis], self.count)
                if is_table:
                    added = old.new_zeros(len(old), *added.shape[1:])
                return torch.cat([old, added], axis)
        return old


def _new_signals(old: Encoder, new: Encoder) -> Tensors:
    """One row of inputs, which is 1 in the signals that the old version lacks, and 0 elsewhere."""
    tensors = blank(new.inputs, 1)
    for name, field in new.derived.items():
        if added := field.feature.width - old.derived[name].feature.width:
            end = field.columns.stop - _SHARED_VALUES
            tensors[field.input][:, end - added : end] = 1
    return tensors


@torch.no_grad()
def _as_layers_see(network: nn.Module, marked: Tensors, encoder: Encoder) -> list[Array]:
    """For each linear layer, the columns of its input that the marked signals change."""
    seen: list[Tensor] = []
    hooks = [
        layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].float().cpu()))
        for layer in network.modules()
        if isinstance(layer, nn.Linear)
    ]
    device = next(network.parameters()).device
    for tensors in (marked, blank(encoder.inputs, 1)):
        network(*(torch.from_numpy(tensor).to(device) for tensor in tensors.values()))
    for hook in hooks:
        hook.remove()
    pairs = zip(seen[: len(seen) // 2], seen[len(seen) // 2 :], strict=True)
    return [(changed != plain).numpy() for changed, plain in pairs if plain.dim() == 2]
