"""Starts training from an earlier version's weights and optimiser state."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from widerank.errors import InputError
from widerank.features.crosses import Keys
from widerank.features.encoder import Encoder
from widerank.features.spec import UNKNOWN
from widerank.repository.version import Version
from widerank_export.models.embeddings import Lookup
from widerank_export.training.crosses.pairs import PairWeights
from widerank_export.training.learner import PositionBias
from widerank_export.training.settings import Pair
from widerank_export.training.state import load_state, save_state
from widerank_export.training.trainer import State, Trainer

FILE_NAME = "training.npz"

_KEYS = "keys:"


def save_for_warm_start(folder: Path, result: State, pairs: PairWeights, encoder: Encoder) -> None:
    """Write into a version what the next one needs to start from it."""
    place = list(encoder.fields.values()).index
    keys = {
        f"{_KEYS}{place(left)},{place(right)}": torch.from_numpy(own)
        for left, right, own in pairs.crosses
    }
    save_state(folder / FILE_NAME, result | keys)


class WarmStart:
    """What a version left for the next. The new encoder must have grown from the version's."""

    def __init__(self, version: Version) -> None:
        if not (version.folder / FILE_NAME).is_file():
            raise InputError(
                f"version {version.number} was not trained by widerank, so it has no state to "
                "start from; train without --warm-start"
            )
        self.version = version
        self._state = load_state(version.folder / FILE_NAME)
        self.crosses: dict[Pair, Keys] = {}
        """In the order of their blocks in the table."""
        names = list(version.encoder.fields)
        for name, keys in self._state.items():
            if name.startswith(_KEYS):
                left, right = map(int, name.removeprefix(_KEYS).split(","))
                self.crosses[names[left], names[right]] = keys.numpy()

    @torch.no_grad()
    def give(self, trainer: Trainer) -> None:
        """Known values keep their rows, and a new value starts as its feature's unknown one."""
        modules = dict(trainer.learner.named_modules())
        weights = trainer.learner.state_dict()
        if weights.keys() != {name for name in self._state if ":" not in name}:
            raise self._misfit("has other layers")
        for name, tensor in trainer.result().items():
            if (old := self._state.pop(name, None)) is None:
                continue
            module = modules[name.split(":")[0].rpartition(".")[0]]
            grows = isinstance(module, Lookup | PairWeights | PositionBias | nn.Embedding)
            if old.shape[int(grows) :] != tensor.shape[int(grows) :]:
                raise self._misfit(f"has another shape for {name}")
            old = old.to(tensor.device)
            if isinstance(module, Lookup):
                self._regrow(module.blocks, old, tensor, is_weight=name in weights)
            elif isinstance(module, PairWeights):
                self._rekey(module, old, tensor)
            elif grows and old.dim():
                tensor[: len(old)] = old[: len(tensor)]
            else:
                tensor.copy_(old)
        trainer.learner.load_state_dict(trainer.average.state_dict())

    def _regrow(self, blocks: Mapping[str, int], old: Tensor, new: Tensor, is_weight: bool) -> None:
        before = [self.version.encoder.fields[name].codec.size for name in blocks]
        targets = torch.split(new, [*blocks.values()])
        for source, target in zip(torch.split(old, before), targets, strict=True):
            target[: len(source)] = source
            if is_weight:
                target[len(source) :] += source[UNKNOWN]

    def _rekey(self, pairs: PairWeights, old: Tensor, new: Tensor) -> None:
        sizes = [len(keys) for keys in self.crosses.values()]
        sources = dict(zip(self.crosses, torch.split(old, sizes) if sizes else [], strict=True))
        for (left, right, keys), start in zip(pairs.crosses, pairs.starts, strict=True):
            if (pair := (left.feature.name, right.feature.name)) in sources:
                _, was, now = np.intersect1d(self.crosses[pair], keys, True, return_indices=True)
                new[torch.from_numpy(now + start)] = sources[pair][torch.from_numpy(was)]

    def _misfit(self, reason: str) -> InputError:
        return InputError(
            f"cannot warm-start: the network of version {self.version.number} {reason}; "
            "keep its model, --hidden and --embedding-dim, or train without --warm-start"
        )
