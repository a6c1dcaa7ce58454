"""The inputs that are not embedded: floats as they are, and sequences through attention."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from widerank.features.contract import FLOATS, SEQUENCES, Array
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, MISSING, Side
from widerank.features.table import Table
from widerank_export.models.embeddings import Embeddings
from widerank_export.models.matches import Matches

_MASKED = -30.0


class Attention(nn.Module):
    """The candidate attends to a sequence of items, as in DIN (Zhou et al. 2018).

    Scores are dot products and not a network's outputs, so the sequence's share of the work is done
    once for a request, and each candidate needs two small matrix products.
    """

    def __init__(self, length: int, dim: int) -> None:
        super().__init__()
        self.keys = nn.Linear(dim, dim, bias=False)
        self.values = nn.Linear(dim, dim, bias=False)
        self.recency = nn.Parameter(torch.zeros(length))

    def forward(self, candidate: Tensor, items: Tensor, present: Tensor) -> list[Tensor]:
        """[N, dim], [N, length, dim], [N, length] -> the items' mean and the match, [N, dim]"""
        shares = present / present.sum(1, keepdim=True).clamp(min=1)
        mean = (shares[:, None] @ items)[:, 0]
        scores = (self.keys(candidate)[:, None] @ items.mT)[:, 0]
        weights = (scores + (self.recency + _MASKED * (1 - present))).softmax(1)
        return [mean, (weights[:, None] @ items)[:, 0] * self.values(candidate)]


class DenseInputs(nn.Module):
    """Everything that the deep part reads besides the embeddings."""

    item_codes: Tensor
    item_vectors: Tensor | None

    def __init__(self, encoder: Encoder, dim: int, items: Table | None) -> None:
        super().__init__()
        self._inputs = [tensor.name for tensor in encoder.inputs]
        fields = encoder.all_fields.values()
        floats = [field for field in fields if field.codec.encoding == FLOATS]
        self._floats = list(dict.fromkeys(field.input for field in floats))
        sequences = [f for f in fields if f.codec.encoding == SEQUENCES]
        self._sequences = [(field.input, field.columns) for field in sequences]
        self.attention = nn.ModuleList(Attention(field.feature.width, dim) for field in sequences)
        self.width = sum(field.feature.width for field in floats) + 2 * dim * len(sequences)
        self.matches = Matches(encoder, dim, items)
        self.width += self.matches.width
        if sequences and items:
            codes = torch.from_numpy(_codes_by_id(encoder, items))
            self.register_buffer("item_codes", codes, persistent=False)
            self.register_buffer("item_vectors", None, persistent=False)

    def forward(
        self, inputs: Sequence[Tensor], embeddings: Embeddings, item: Tensor
    ) -> list[Tensor]:
        """`item` is the candidate's embeddings, [N, features, dim]. The results are matrices."""
        named = dict(zip(self._inputs, inputs, strict=True))
        parts = [*(named[name] for name in self._floats), *self.matches(named)]
        if self._sequences:
            candidate = item.sum(1)
            sequences = [named[name][:, columns] for name, columns in self._sequences]
            vectors = self._vectors(sequences, embeddings)
            for attend, codes, items in zip(self.attention, sequences, vectors, strict=True):
                parts += attend(candidate, items, (codes != MISSING).float())
        return parts

    @torch.no_grad()
    def freeze(self, embeddings: Embeddings) -> None:
        """Once training is over: the same vectors for a sequence's items, from one lookup."""
        if self._sequences:
            self.item_vectors = self._embedded(torch.arange(len(self.item_codes)), embeddings)

    def _vectors(self, sequences: list[Tensor], embeddings: Embeddings) -> Sequence[Tensor]:
        if self.item_vectors is not None:
            return [functional.embedding(codes, self.item_vectors) for codes in sequences]
        # A batch's histories repeat their items many times over.
        distinct, places = torch.unique(torch.cat(sequences, 1), return_inverse=True)
        table = self._embedded(distinct, embeddings)
        vectors = table.index_select(0, places.flatten()).view(*places.shape, -1)
        return torch.split(vectors, [codes.shape[1] for codes in sequences], 1)

    def _embedded(self, ids: Tensor, embeddings: Embeddings) -> Tensor:
        """An item's vector is the sum of its features' embeddings, as the candidate's is."""
        vectors = embeddings.side(Side.ITEM, self.item_codes[ids]).sum(1)
        return vectors * (ids != MISSING)[:, None]


def _codes_by_id(encoder: Encoder, items: Table) -> Array:
    """For each code of the item id, that item's row of codes."""
    field = encoder.fields[encoder.spec.item_id or ""]
    rows, ids = items.tensors[field.input], field.of(items.tensors)[:, 0]
    codes = encoder.blank(Side.ITEM, field.codec.size)[field.input]
    codes[ids[ids >= FIRST_KNOWN]] = rows[ids >= FIRST_KNOWN]
    return codes
