"""The wide part's weight for each feature value. Cross-products are kept outside the network."""

from functools import reduce

import torch
from torch import Tensor, nn

from widerank.features.encoder import Encoder
from widerank.features.spec import LOG_SIDES, Side
from widerank_export.models.embeddings import Lookup, fields_on
from widerank_export.models.heads import head_axis


class Wide(nn.Module):
    """`w·x` over one-hot values and buckets, and over floats (Cheng et al. 2016)."""

    def __init__(self, encoder: Encoder, *, with_floats: bool = False) -> None:
        super().__init__()
        self._heads = heads = len(encoder.spec.heads)
        sides = {side.value: fields_on(encoder, side) for side in Side}
        self.tables = nn.ModuleDict(
            {side: Lookup(fields, heads, mean=False) for side, fields in sides.items() if fields}
        )
        floats = [tensor for tensor in encoder.inputs[3:] if tensor.dtype == "float32"]
        self._places = [encoder.inputs.index(tensor) for tensor in floats] if with_floats else []
        self.floats = nn.ParameterList(
            torch.zeros(encoder.inputs[place].width, *head_axis(heads)) for place in self._places
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        """The model's inputs -> [N] or [N, heads]"""
        codes = dict(zip(LOG_SIDES, inputs, strict=False))
        weights = [table(codes[Side(side)]) for side, table in self.tables.items()]
        sums = [(rows if self._heads > 1 else rows.flatten(1)).sum(1) for rows in weights]
        sums += [inputs[place] @ w for place, w in zip(self._places, self.floats, strict=True)]
        logits: Tensor = reduce(torch.add, sums)
        return logits
