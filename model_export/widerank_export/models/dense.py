"""The inputs that are not embedded: floats as they are, and sequences through attention."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from widerank.features.contract import FLOATS, SEQUENCES, Array
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, MISSING, Feature, Side
from widerank.features.table import Table
from widerank.signals.definition import SKIPS
from widerank_export.models.embeddings import Embeddings
from widerank_export.models.matches import Matches

_MASKED = -30.0


class Attention(nn.Module):
    """The candidate attends to the items of all sequences at once, as in DIN (Zhou et al. 2018).

    Scores are dot products and not a network's outputs, so the sequences' share of the work is done
    once for a request, and each candidate needs two small matrix products.
    """

    members: Tensor

    def __init__(self, sequences: Sequence[Feature], dim: int) -> None:
        super().__init__()
        lengths = torch.tensor([sequence.width for sequence in sequences])
        self.width = dim * (len(sequences) + 1)
        self.query = nn.Linear(dim, dim, bias=False)
        self.match = nn.Linear(dim, dim, bias=False)
        self.recency = nn.Parameter(torch.zeros(int(lengths.sum())))
        # At first, resembling a skipped item lowers the match, and resembling any other raises it.
        signs = [-1.0 if sequence.name == SKIPS else 1.0 for sequence in sequences]
        self.gains = nn.Parameter(torch.tensor(signs))
        members = torch.eye(len(sequences)).repeat_interleave(lengths, 1)
        self.register_buffer("members", members, persistent=False)

    def forward(self, candidate: Tensor, items: Tensor, present: Tensor) -> list[Tensor]:
        """[N, dim], [N, places, dim], [N, places] -> each sequence's mean item, and the match"""
        shares = present[:, None] * self.members
        means = (shares / shares.sum(2, keepdim=True).clamp(min=1)) @ items
        scores = (self.query(candidate)[:, None] @ items.mT).flatten(1)
        weights = (scores + (self.recency + _MASKED * (1 - present))).softmax(1)
        pooled = (weights * (self.gains @ self.members))[:, None] @ items
        return [means.flatten(1), pooled.flatten(1) * self.match(candidate)]


class DenseInputs(nn.Module):
    """Everything that the network reads besides the embeddings, in two groups.

    Floats of one side go to the deep part, where the split computes their share ahead. What depends
    on both the request and the candidate cannot be computed ahead, and goes to a narrow tower.
    """

    item_codes: Tensor
    item_vectors: Tensor | None

    def __init__(self, encoder: Encoder, dim: int, items: Table | None) -> None:
        super().__init__()
        self._inputs = [tensor.name for tensor in encoder.inputs]
        fields = encoder.all_fields.values()
        floats = [field for field in fields if field.codec.encoding == FLOATS]
        paired = [field for field in floats if field.feature.side is Side.PAIR]
        one_sided = [field for field in floats if field.feature.side is not Side.PAIR]
        self._paired = list(dict.fromkeys(field.input for field in paired))
        self._one_sided = list(dict.fromkeys(field.input for field in one_sided))
        sequences = [f for f in fields if f.codec.encoding == SEQUENCES]
        self._sequences = [(field.input, field.columns) for field in sequences]
        self.attention = Attention([f.feature for f in sequences], dim) if sequences else None
        self.matches = Matches(encoder, dim, items)
        self.one_sided_width = sum(field.feature.width for field in one_sided)
        self.paired_width = sum(field.feature.width for field in paired) + self.matches.width
        self.paired_width += self.attention.width if self.attention else 0
        if sequences and items:
            codes = torch.from_numpy(_codes_by_id(encoder, items))
            self.register_buffer("item_codes", codes, persistent=False)
            self.register_buffer("item_vectors", None, persistent=False)

    def forward(
        self, inputs: Sequence[Tensor], embeddings: Embeddings, item: Tensor
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The two groups' matrices. `item` is the candidate's embeddings, [N, features, dim]."""
        named = dict(zip(self._inputs, inputs, strict=True))
        paired = [*(named[name] for name in self._paired), *self.matches(named)]
        if self.attention:
            codes = torch.cat([named[name][:, columns] for name, columns in self._sequences], 1)
            items = self._vectors(codes, embeddings)
            paired += self.attention(item.sum(1), items, (codes != MISSING).float())
        return [named[name] for name in self._one_sided], paired

    @torch.no_grad()
    def freeze(self, embeddings: Embeddings) -> None:
        """Once training is over: the same vectors for a sequence's items, from one lookup."""
        if self._sequences:
            self.item_vectors = self._embedded(torch.arange(len(self.item_codes)), embeddings)

    def _vectors(self, codes: Tensor, embeddings: Embeddings) -> Tensor:
        if self.item_vectors is not None:
            return functional.embedding(codes, self.item_vectors)
        # A batch's histories repeat their items many times over.
        distinct, places = torch.unique(codes, return_inverse=True)
        table = self._embedded(distinct, embeddings)
        return table.index_select(0, places.flatten()).view(*places.shape, -1)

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
