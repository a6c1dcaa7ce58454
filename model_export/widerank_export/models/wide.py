"""The wide part's weight for each feature value. Cross-products are kept outside the network."""

from functools import reduce

import torch
from torch import Tensor, nn

from widerank.features.encoder import Encoder
from widerank.features.spec import Side
from widerank_export.models.embeddings import Lookup, fields_on


class Wide(nn.Module):
    """`w·x` over one-hot values and buckets (Cheng et al. 2016)."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        sides = {side.value: fields_on(encoder, side) for side in Side}
        self.tables = nn.ModuleDict(
            {side: Lookup(fields, 1, mean=False) for side, fields in sides.items() if fields}
        )

    def forward(self, user: Tensor, impression: Tensor, item: Tensor) -> Tensor:
        """Each side's codes -> [N]"""
        codes = dict(zip(Side, (user, impression, item), strict=True))
        sums = [table(codes[Side(side)]).flatten(1).sum(1) for side, table in self.tables.items()]
        logits: Tensor = reduce(torch.add, sums)
        return logits
