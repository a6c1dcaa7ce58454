"""How well a request's texts and vectors match the item's.

Each feature becomes one vector from its own side alone, and a match is a product of two of them.
So the split computes the vectors once for a request and once for an item.
"""

from collections.abc import Iterator, Mapping
from itertools import combinations, islice

import numpy as np
import torch
from torch import Tensor, nn

from widerank.features.contract import Array
from widerank.features.encoder import Encoder, Field
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.features.table import Table

_SKETCH = 256
_MOST_PAIRS = 8
_GAIN = 4.0
"""A cosine is one input among hundreds. Scaled up, it counts from the first steps of training."""
_COUNTED_ITEMS = 100_000


class Terms(nn.Module):
    """A text's TF-IDF vector, shortened by a count sketch (Weinberger et al. 2009).

    Nothing in it is learnt, so it serves as well for words that training never saw.
    """

    weights: Tensor

    def __init__(self, idf: Array) -> None:
        super().__init__()
        # Codes are hashes already: the low bits give the column, and the next one the sign.
        signs = 1 - 2 * (np.arange(len(idf)) // _SKETCH % 2)
        self.register_buffer("weights", torch.tensor(signs * idf).float(), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        """[N, terms] -> [N, _SKETCH]"""
        codes = codes.long()
        weights = nn.functional.embedding(codes, self.weights[:, None])[..., 0]
        zeros = (0 * weights[:, :1]).repeat(1, _SKETCH)
        return zeros.scatter_add(1, codes % _SKETCH, weights)


class Matches(nn.Module):
    """The cosine of two texts, or of two vectors of one length. Any two vectors also give the
    product of their learnt projections, which relates vectors from different models."""

    def __init__(self, encoder: Encoder, dim: int, items: Table | None) -> None:
        super().__init__()
        pairs = list(islice(_pairs(encoder), _MOST_PAIRS))
        self._pairs = [(left.feature.name, right.feature.name) for left, right in pairs]
        fields = {field.feature.name: field for pair in pairs for field in pair}
        self._places = {name: (field.input, field.columns) for name, field in fields.items()}
        texts = [field for field in fields.values() if field.codec.match == "terms"]
        self.terms = Terms(_idf(texts, items)) if texts else None
        self._texts = {field.feature.name for field in texts}
        self._projected = [name for name in fields if name not in self._texts]
        self.projections = nn.ModuleList(
            nn.Linear(fields[name].feature.width, dim, bias=False) for name in self._projected
        )
        for parameter in self.projections.parameters():
            nn.init.normal_(parameter, std=0.3)  # For vectors whose length is about 1.
        self._compared = [
            (left, right)
            for left, right in self._pairs
            if left in self._texts or fields[left].feature.width == fields[right].feature.width
        ]
        self._multiplied = [pair for pair in self._pairs if pair[0] not in self._texts]
        self.width = len(self._compared) + dim * len(self._multiplied)

    def forward(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        """The model's inputs by name -> matrices of `width` columns in all."""
        values = {name: inputs[key][:, columns] for name, (key, columns) in self._places.items()}
        units = {
            name: _unit(self.terms(value) if self.terms and name in self._texts else value)
            for name, value in values.items()
        }
        layers = zip(self._projected, self.projections, strict=True)
        projected = {name: layer(values[name]) for name, layer in layers}
        cosines = [(_GAIN * units[a] * units[b]).sum(1, keepdim=True) for a, b in self._compared]
        return cosines + [projected[left] * projected[right] for left, right in self._multiplied]


def _unit(vectors: Tensor) -> Tensor:
    return vectors * vectors.square().sum(1, keepdim=True).clamp(min=1e-6).rsqrt()


def _pairs(encoder: Encoder) -> Iterator[tuple[Field, Field]]:
    """Those with an item's feature come first. Two of one user or one item say nothing new."""
    fields = [field for field in encoder.fields.values() if field.codec.match]
    pairs = sorted(combinations(fields, 2), key=lambda pair: pair[1].feature.side is not Side.ITEM)
    for left, right in pairs:
        sides = {left.feature.side, right.feature.side}
        if left.codec.match == right.codec.match and sides not in ({Side.USER}, {Side.ITEM}):
            yield left, right


def _idf(texts: list[Field], items: Table | None) -> Array:
    """Each code's inverse document frequency among the items' texts, and 0 for the padding."""
    counts, documents = np.zeros(texts[0].codec.size), 1
    for field in texts:
        if items and field.feature.side is Side.ITEM:
            codes = field.of(items.tensors)[:: items.ids.size // _COUNTED_ITEMS + 1]
            counts += np.bincount(codes.ravel(), minlength=len(counts))
            documents += len(codes)
    idf: Array = np.log((documents + 1) / (counts + 1))
    idf[:FIRST_KNOWN] = 0
    return idf
