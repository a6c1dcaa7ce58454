import numpy as np
import polars as pl
import torch

from widerank_export.metrics import auc
from widerank_export.models.embeddings import Embeddings
from widerank_export.training.co_occurrence import start_from_co_occurrence


def starting_points(prepared, loyalty):
    """Even users are shown even items, and odd ones odd, with the chance `loyalty`."""
    random = np.random.default_rng(0)
    users, items = random.integers(200, size=(2, 10_000))
    items = np.where(random.random(len(users)) < loyalty, items // 2 * 2 + users % 2, items)
    clicks = random.random(len(users)) < 0.3
    data = prepared(pl.DataFrame({"user_id": users, "item_id": items, "click": clicks}))
    torch.manual_seed(0)
    embeddings, field = Embeddings(data.encoder, 4), data.encoder.fields["user_id"]
    start_from_co_occurrence(embeddings, data)
    return embeddings.rows(field)[field.codec.many(list(range(200)))[:, 0]].numpy()


def test_users_who_met_the_same_items_start_together(prepared):
    area = auc(np.arange(200) % 2, starting_points(prepared, loyalty=0.8)[:, 1])
    assert max(area, 1 - area) > 0.99


def test_chance_meetings_move_the_starting_points_little(prepared):
    by_chance, by_taste = (starting_points(prepared, loyalty)[:, 1].std() for loyalty in (0, 0.8))
    assert by_chance < by_taste / 2
