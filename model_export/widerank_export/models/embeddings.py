"""Codes become vectors, one side at a time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from widerank.features.contract import CODES, input_name
from widerank.features.encoder import Encoder, Field
from widerank.features.spec import FIRST_KNOWN, LOG_SIDES, MISSING, Side

_INITIAL_SPREAD = 0.01
_WAVES = 7


def fields_on(encoder: Encoder, side: Side) -> list[Field]:
    """The features in a side's matrix of codes."""
    return [field for field in encoder.fields.values() if field.input == input_name(side, CODES)]


def _spans(fields: Sequence[Field]) -> Iterator[tuple[slice, bool]]:
    """The columns of each list, and of each run of single values, and whether they are a list."""
    for is_list, group in groupby(fields, lambda field: field.feature.width > 1):
        run = [field.columns for field in group]
        for columns in run if is_list else [slice(run[0].start, run[-1].stop)]:
            yield columns, is_list


class Lookup(nn.Module):
    """One table for several features, in which each has a block of rows: one for each code.

    A multi-valued feature gives the mean or the sum of its values' rows, and an empty one gives
    its MISSING row. The table's gradient is sparse.
    """

    offsets: Tensor
    leading: Tensor

    def __init__(self, fields: Sequence[Field], dim: int, *, mean: bool = True) -> None:
        super().__init__()
        self.blocks = {field.feature.name: field.codec.size for field in fields}
        """Each feature's number of rows, in the table's order."""
        self.mean = mean
        *starts, rows = accumulate(self.blocks.values(), initial=0)
        self.weight = nn.Parameter(torch.zeros(rows, dim))
        owners = torch.arange(len(fields)).repeat_interleave(
            torch.tensor([field.feature.width for field in fields])
        )
        leading = owners.diff(prepend=torch.tensor([-1])).bool()
        self.register_buffer("offsets", torch.tensor(starts)[owners], persistent=False)
        self.register_buffer("leading", leading, persistent=False)
        self._spans = list(_spans(fields))

    def rows(self) -> dict[str, Tensor]:
        """A view of each feature's block: [its codes, dim]."""
        blocks = torch.split(self.weight.detach(), list(self.blocks.values()))
        return dict(zip(self.blocks, blocks, strict=True))

    def forward(self, codes: Tensor) -> Tensor:
        """[N, the features' columns] -> [N, features, dim]"""
        rows = codes.long() + self.offsets
        if len(self.offsets) == len(self.blocks):
            return functional.embedding(rows, self.weight, sparse=True)
        present = (codes != MISSING) | self.leading
        if not torch.compiler.is_exporting():
            return self._bags(rows, present)
        parts = []
        for columns, is_list in self._spans:
            vectors = functional.embedding(rows[:, columns], self.weight, sparse=True)
            if is_list:
                shares = present[:, None, columns].float()
                vectors = (shares / shares.sum(2, keepdim=True) if self.mean else shares) @ vectors
            parts.append(vectors)
        return torch.cat(parts, 1)

    def _bags(self, rows: Tensor, present: Tensor) -> Tensor:
        """Skips the padding, which is most of a list, but would be exported as a loop."""
        kept = present.flatten().nonzero()[:, 0]
        starts = present.flatten().cumsum(0).view_as(present)[:, self.leading].flatten() - 1
        mode = "mean" if self.mean else "sum"
        bags = functional.embedding_bag(
            rows.flatten().index_select(0, kept), self.weight, starts, mode=mode, sparse=True
        )
        return bags.view(len(rows), len(self.blocks), -1)


class Curves(nn.Module):
    """For each number, a vector that changes smoothly with its bucket; zero for other features.

    It is a learnt mix of the bucket's normalised value, (i-1)/(n-1), and a few slow waves of it.
    So neighbouring buckets share what they learn, and a bucket's own row need only hold what
    is particular to it.
    """

    basis: Tensor
    columns: Tensor
    places: Tensor
    offsets: Tensor

    def __init__(self, fields: Sequence[Field], dim: int) -> None:
        super().__init__()
        numbers = {i: field for i, field in enumerate(fields) if field.codec.is_ordered}
        self.names = [field.feature.name for field in numbers.values()]
        longest = max(field.codec.size for field in numbers.values())
        basis = torch.zeros(len(numbers), longest, 1 + _WAVES)
        speeds = torch.arange(1, 1 + _WAVES)
        for block, field in zip(basis, numbers.values(), strict=True):
            value = torch.linspace(0, 1, field.codec.size - FIRST_KNOWN)[:, None]
            waves = torch.sin(torch.pi * speeds * value) / speeds
            block[FIRST_KNOWN : field.codec.size] = torch.cat([2 * value - 1, waves], 1)
        self.weight = nn.Parameter(torch.randn(len(numbers), 1 + _WAVES, dim) * _INITIAL_SPREAD)
        columns = [field.columns.start for field in numbers.values()]
        self.register_buffer("basis", basis, persistent=False)
        self.register_buffer("columns", torch.tensor(columns), persistent=False)
        self.register_buffer("offsets", torch.arange(len(numbers)) * longest, persistent=False)
        places = torch.zeros(len(fields), dtype=torch.long)
        places[list(numbers)] = torch.arange(1, 1 + len(numbers))
        self.register_buffer("places", places, persistent=False)

    def vectors(self) -> Tensor:
        """[numbers, the most codes that one has, dim]"""
        return self.basis @ self.weight

    def forward(self, codes: Tensor) -> Tensor:
        """[N, the side's columns] -> [N, features, dim]"""
        rows = codes.index_select(1, self.columns).long() + self.offsets
        # Features that are no numbers read row 0: a MISSING row, whose basis is all zero.
        rows = functional.pad(rows, (1, 0)).index_select(1, self.places)
        table = self.vectors().flatten(0, 1)
        return table.index_select(0, rows.flatten()).view(-1, len(self.places), table.shape[1])


class Embeddings(nn.Module):
    """A vector of `dim` numbers for each feature of `encoder`."""

    def __init__(self, encoder: Encoder, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.width = dim * sum(len(fields_on(encoder, side)) for side in LOG_SIDES)
        """The length of all the features' vectors, end to end."""
        self.tables = nn.ModuleDict()
        self.curves = nn.ModuleDict()
        for side in Side:
            if fields := fields_on(encoder, side):
                self.tables[side.value] = table = Lookup(fields, dim)
                nn.init.normal_(table.weight, std=_INITIAL_SPREAD)
            if any(field.codec.is_ordered for field in fields):
                self.curves[side.value] = Curves(fields, dim)

    def rows(self, field: Field) -> Tensor:
        """A view of one feature's block of the table: [its codes, dim]."""
        return cast(Lookup, self.tables[field.feature.side.value]).rows()[field.feature.name]

    @torch.no_grad()
    def merge_curves(self) -> None:
        """Once training is over: the same vectors, from one lookup and not two."""
        for side in list(self.curves):
            rows = cast(Lookup, self.tables[side]).rows()
            curves = cast(Curves, self.curves.pop(side))
            for name, vectors in zip(curves.names, curves.vectors(), strict=True):
                rows[name] += vectors[: len(rows[name])]

    def side(self, side: Side, codes: Tensor) -> Tensor:
        """[N, the side's columns] -> [N, the side's features, dim], in the encoder's order."""
        vectors: Tensor = self.tables[side.value](codes)
        if side.value in self.curves:
            vectors = vectors + self.curves[side.value](codes)
        return vectors

    def forward(self, user: Tensor, impression: Tensor, item: Tensor) -> list[Tensor]:
        """[N, features, dim] for each side that has features."""
        sides = zip(LOG_SIDES, (user, impression, item), strict=True)
        return [self.side(side, codes) for side, codes in sides if side.value in self.tables]


def embeddings_in(network: nn.Module) -> list[Embeddings]:
    return [part for part in network.modules() if isinstance(part, Embeddings)]


def joined(sides: Sequence[Tensor]) -> Tensor:
    """What `Embeddings` returns, end to end: [N, width]."""
    return torch.cat([vectors.flatten(1) for vectors in sides], 1)
