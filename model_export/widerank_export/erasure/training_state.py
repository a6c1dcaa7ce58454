"""Takes users out of the weights and optimiser state that a version keeps for a warm start."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from widerank.features.contract import Array
from widerank.features.crosses import KEY_BASE, Keys
from widerank.features.encoder import Encoder, Field
from widerank.features.forgotten import Mask
from widerank.features.spec import Codes
from widerank.repository.version import TRAINING_STATE
from widerank_export.erasure.embeddings import ErasedRows
from widerank_export.training.state_names import CROSS_KEYS, PAIR_WEIGHTS


def their_pairs(left: Field, right: Field, keys: Keys, user_id: str, codes: Codes) -> Mask:
    """Which of a cross's pairs have one of these users' codes."""
    found = np.zeros(len(keys), np.bool_)
    for field, half in zip((left, right), np.divmod(keys, KEY_BASE), strict=True):
        if user_id in (field.feature.name, field.feature.of):
            found |= np.isin(half, codes)
    return found


def erase_training_state(
    folder: Path, encoder: Encoder, codes: Codes, tables: Sequence[ErasedRows]
) -> None:
    if not (path := folder / TRAINING_STATE).is_file():
        return
    with np.load(path) as stored:
        state: dict[str, Array] = dict(stored)
    for name in (name for name in state if ":" not in name):
        for erased in [erased for erased in tables if erased.is_in(state[name])]:
            for part in _with_slots(state, name):
                erased.apply(state[part])
    fields, dropped = list(encoder.fields.values()), []
    for name in (name for name in state if name.startswith(CROSS_KEYS)):
        left, right = (fields[int(place)] for place in name.removeprefix(CROSS_KEYS).split(","))
        dropped.append(their_pairs(left, right, state[name], encoder.spec.user_id or "", codes))
        state[name] = state[name][~dropped[-1]]
    for part in _with_slots(state, PAIR_WEIGHTS) if dropped else ():
        state[part] = state[part][~np.concatenate(dropped)]
    np.savez(path, allow_pickle=False, **state)


def _with_slots(state: dict[str, Array], name: str) -> list[str]:
    """A table's name, and those of its optimiser's arrays that have a row for each of its own."""
    return [part for part in state if part.partition(":")[0] == name and state[part].ndim]
