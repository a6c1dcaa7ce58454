"""Starts training from an earlier version's weights and optimiser state."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from widerank.errors import InputError
from widerank.features.crosses import KEY_BASE, Keys
from widerank.features.encoder import Encoder
from widerank.features.spec import UNKNOWN
from widerank.repository.version import TRAINING_STATE, Version
from widerank_export.dataset.renumbering import DROPPED, Renumbering, renumbering
from widerank_export.models.embeddings import Lookup
from widerank_export.training.added_heads import AddedHeads
from widerank_export.training.crosses.pairs import PairWeights
from widerank_export.training.learner import PositionBias
from widerank_export.training.settings import Pair
from widerank_export.training.state import load_state, save_state
from widerank_export.training.state_names import CROSS_KEYS
from widerank_export.training.trainer import State, Trainer


def save_for_warm_start(folder: Path, result: State, pairs: PairWeights, encoder: Encoder) -> None:
    """Write into a version what the next one needs to start from it."""
    place = list(encoder.fields.values()).index
    keys = {
        f"{CROSS_KEYS}{place(left)},{place(right)}": torch.from_numpy(pair_keys)
        for left, right, pair_keys in pairs.crosses
    }
    save_state(folder / TRAINING_STATE, result | keys)


class WarmStart:
    """What a version left for the next. The new encoder must have been fitted after it."""

    def __init__(self, version: Version) -> None:
        if not (version.folder / TRAINING_STATE).is_file():
            raise InputError(
                f"version {version.number} was not trained by widerank, so it has no state to "
                "start from; train without --warm-start"
            )
        self.version = version
        self._state = load_state(version.folder / TRAINING_STATE)
        self._crosses: dict[Pair, Keys] = {}
        """In the order of their blocks in the table."""
        self._renumberings: dict[str, Renumbering] = {}
        names = list(version.encoder.fields)
        for name, keys in self._state.items():
            if name.startswith(CROSS_KEYS):
                left, right = map(int, name.removeprefix(CROSS_KEYS).split(","))
                self._crosses[names[left], names[right]] = keys.numpy()

    def crosses(self, encoder: Encoder) -> dict[Pair, Keys]:
        """Each cross's keys in the codes of `encoder`, less the pairs with an expired value."""
        renumbered = {pair: self._keys(pair, encoder) for pair in self._crosses}
        return {pair: keys[keys != DROPPED] for pair, keys in renumbered.items()}

    @torch.no_grad()
    def load_into(self, trainer: Trainer, encoder: Encoder) -> None:
        """Known values keep their weights, and a new value starts as its feature's unknown one."""
        modules = dict(trainer.learner.named_modules())
        weights = trainer.learner.state_dict()
        heads = AddedHeads(self.version.encoder, encoder, trainer.average.served.network)
        stored = {name for name in self._state if ":" not in name}
        # A second head brings parameters of its own, which start by changing nothing.
        if not (stored <= weights.keys() if heads.count else stored == weights.keys()):
            raise self._misfit("has other layers")
        for name, tensor in trainer.result().items():
            if (old := self._state.pop(name, None)) is None:
                continue
            module = modules[name.split(":")[0].rpartition(".")[0]]
            grows = isinstance(module, Lookup | PairWeights | PositionBias | nn.Embedding)
            old = heads.widened(old.to(tensor.device), tensor, grows)
            if old.shape[int(grows) :] != tensor.shape[int(grows) :]:
                raise self._misfit(f"has another shape for {name}")
            if isinstance(module, Lookup):
                self._regrow(module.blocks, encoder, old, tensor, is_weight=name in weights)
            elif isinstance(module, PairWeights):
                self._rekey(module, encoder, old, tensor)
            elif isinstance(module, nn.Embedding) and old.dim():
                _move_rows(old, tensor, self._guess_codes(name, encoder, len(old), len(tensor)))
            elif grows and old.dim():
                tensor[: len(old)] = old[: len(tensor)]
            else:
                tensor.copy_(old)
        trainer.learner.load_state_dict(trainer.average.state_dict())

    def _codes(self, name: str, encoder: Encoder) -> Renumbering:
        if name not in self._renumberings:
            old, new = self.version.encoder.fields[name], encoder.fields[name]
            self._renumberings[name] = renumbering(old, new)
        return self._renumberings[name]

    def _keys(self, pair: Pair, encoder: Encoder) -> Keys:
        """The stored keys in new codes. Tokens keep their order, so those that stay are sorted."""
        old_left, old_right = np.divmod(self._crosses[pair], KEY_BASE)
        left = self._codes(pair[0], encoder)[old_left]
        right = self._codes(pair[1], encoder)[old_right]
        return np.where((left == DROPPED) | (right == DROPPED), DROPPED, left * KEY_BASE + right)

    def _regrow(
        self, blocks: Mapping[str, int], encoder: Encoder, old: Tensor, new: Tensor, is_weight: bool
    ) -> None:
        sources = torch.split(old, [len(self._codes(name, encoder)) for name in blocks])
        targets = torch.split(new, [*blocks.values()])
        for name, source, target in zip(blocks, sources, targets, strict=True):
            kept = _move_rows(source, target, self._codes(name, encoder))
            if is_weight:
                target[kept:] += source[UNKNOWN]

    def _rekey(self, pairs: PairWeights, encoder: Encoder, old: Tensor, new: Tensor) -> None:
        sizes = [len(keys) for keys in self._crosses.values()]
        sources = dict(zip(self._crosses, torch.split(old, sizes) if sizes else [], strict=True))
        for (left, right, keys), start in zip(pairs.crosses, pairs.starts, strict=True):
            if (pair := (left.feature.name, right.feature.name)) in sources:
                _, was, now = np.intersect1d(self._keys(pair, encoder), keys, return_indices=True)
                new[torch.from_numpy(now + start)] = sources[pair][torch.from_numpy(was)]

    def _guess_codes(self, name: str, encoder: Encoder, old: int, new: int) -> Renumbering:
        """A plain `nn.Embedding` does not say which feature it embeds, but its size may."""
        sizes = {
            feature: (field.codec.size, encoder.fields[feature].codec.size)
            for feature, field in self.version.encoder.fields.items()
        }
        fitting = [
            self._codes(feature, encoder) for feature in sizes if sizes[feature] == (old, new)
        ]
        if fitting and all(np.array_equal(codes, fitting[0]) for codes in fitting):
            return fitting[0]
        if any(DROPPED in self._codes(feature, encoder) for feature in sizes):
            raise InputError(
                f"cannot warm-start: expired values were dropped, and {name} does not have the "
                "size of exactly one feature, so its rows cannot be matched; build it with "
                "widerank's Embeddings, or train without --warm-start"
            )
        return np.where(np.arange(old) < new, np.arange(old), DROPPED)

    def _misfit(self, reason: str) -> InputError:
        return InputError(
            f"cannot warm-start: the network of version {self.version.number} {reason}; "
            "keep its model, --hidden and --embedding-dim, or train without --warm-start"
        )


def _move_rows(source: Tensor, target: Tensor, codes: Renumbering) -> int:
    """Copy the rows that stay, which come first in `target`, and give their number."""
    kept = np.flatnonzero(codes != DROPPED)
    target[: len(kept)] = source if len(kept) == len(source) else source[torch.from_numpy(kept)]
    return len(kept)
