"""Starting points for users' and items' embeddings, from who was shown what.

Which items a user met says much about their taste before any label is read, and so does who met
an item: the implicit feedback of SVD++ (Koren 2008). Here it is summed up once, by the leading
singular vectors of the user × item matrix, so it costs nothing in a step or in serving.
"""

import numpy as np
import torch
from torch import Tensor, nn

from widerank.features.spec import FIRST_KNOWN, Side
from widerank_export.dataset.prepare import Prepared
from widerank_export.dataset.statistics import sample_rows
from widerank_export.models.embeddings import embeddings_in
from widerank_export.training.batches import in_chunks

_SAMPLE = 2_000_000
_SPARE_DIMENSIONS = 8
_PHANTOM_ROWS = 10
_SPREAD = 0.15


@torch.no_grad()
def start_from_co_occurrence(network: nn.Module, data: Prepared) -> None:
    """Add to the id rows of every `Embeddings` in `network`; nothing, without both ids."""
    encoder = data.encoder
    ids = [
        encoder.fields.get(encoder.spec.id_column(side) or "") for side in (Side.USER, Side.ITEM)
    ]
    fields = [field for field in ids if field]
    parts = embeddings_in(network)
    if len(fields) < 2 or not parts:
        return
    chunks = in_chunks(data.train, sample_rows(data.train, _SAMPLE))
    pairs = np.concatenate([np.hstack([f.of(chunk.rows) for f in fields]) for chunk in chunks])
    pairs = pairs[(pairs >= FIRST_KNOWN).all(1)]
    codes, places = zip(*(np.unique(ids, return_inverse=True) for ids in pairs.T), strict=True)
    dim = max(part.dim for part in parts)
    if min(map(len, codes)) <= dim + _SPARE_DIMENSIONS:
        return
    users, items = map(torch.from_numpy, places)
    vectors = _profiles(users, items, dim)
    for part in parts:
        for field, known, profiles in zip(fields, codes, vectors, strict=True):
            part.rows(field)[torch.from_numpy(known)] += _SPREAD * profiles[:, : part.dim]


def _profiles(users: Tensor, items: Tensor, dim: int) -> list[Tensor]:
    """[users, dim] and [items, dim], each column with a spread of at most 1."""
    counts = users.bincount().float(), items.bincount().float()
    scales = [(count + _PHANTOM_ROWS).rsqrt() for count in counts]

    def factorise(items: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
        values = scales[0][users] * scales[1][items]
        matrix = torch.sparse_coo_tensor(
            torch.stack([users, items]), values, check_invariants=False
        )
        return torch.svd_lowrank(matrix.coalesce(), rank + _SPARE_DIMENSIONS, niter=3)

    left, strengths, right = factorise(items, dim)
    # A singular vector counts only as far as it is stronger than one of randomly paired rows.
    # The first one merely reflects how many rows an id has, so the log of that count replaces it.
    chance = factorise(items[torch.randperm(len(items))], 2)[1][1]
    trust = (1 - (chance / strengths[:dim]) ** 2).clamp(min=0).sqrt()
    profiles = []
    for vectors, count, scale in zip((left, right), counts, scales, strict=True):
        columns = vectors[:, :dim] * scale[:, None]
        columns *= trust / columns.std(0).clamp(min=1e-12)
        columns[:, 0] = (count.log() - count.log().mean()) / 2
        profiles.append(columns.clamp(-4, 4))
    return profiles
