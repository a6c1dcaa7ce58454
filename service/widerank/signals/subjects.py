"""Who and what a row or an event is about, as the keys that signals are kept under."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from widerank.features.contract import Array, Tensors
from widerank.features.encoder import Encoder
from widerank.features.spec import Codes
from widerank.features.values import id_token
from widerank.features.vocabulary import token_hash
from widerank.signals.definition import Definition
from widerank.signals.keyed_rows import Keys


class Subjects(NamedTuple):
    keys: Mapping[str, Keys]
    """By feature: the user's id, the item's id and the item's categories. In a request, one key
    for the user is shared by all candidates."""
    items: Codes
    """Each item's code in the model's vocabulary, which is what a history holds."""

    def take(self, index: slice | Array) -> "Subjects":
        return Subjects({name: keys[index] for name, keys in self.keys.items()}, self.items[index])

    @staticmethod
    def concatenate(parts: Sequence["Subjects"]) -> "Subjects":
        keys = {name: np.concatenate([part.keys[name] for part in parts]) for name in parts[0].keys}
        return Subjects(keys, np.concatenate([part.items for part in parts]))


def id_keys(ids: Sequence[object]) -> Keys:
    """Keys come from the raw id, so that an item which no version knows has one too."""
    tokens = map(id_token, ids)
    return np.fromiter((token_hash(token) if token else 0 for token in tokens), np.uint64, len(ids))


class SubjectReader:
    def __init__(self, definition: Definition, encoder: Encoder) -> None:
        self._user_id, self._item_id = encoder.spec.user_id or "", encoder.spec.item_id or ""
        self._item_field = encoder.fields[self._item_id]
        names = {name for counter in definition.counters for name in counter}
        categories = [encoder.fields[name] for name in names - {self._user_id, self._item_id}]
        self._categories = [(field, field.codec.vocabulary.hashes()) for field in categories]

    def read(self, users: Keys, items: Keys, item_inputs: Tensors) -> Subjects:
        """A list of categories counts as one value: the whole set."""
        keys = {self._user_id: users, self._item_id: items}
        for field, hashes in self._categories:
            values = hashes.take(field.of(item_inputs))
            keys[field.feature.name] = values[:, 0] if values.shape[1] == 1 else values.sum(1)
        return Subjects(keys, self._item_field.of(item_inputs)[:, 0])
