"""The synthetic log, with more outcomes than the click."""

import numpy as np
import polars as pl

from widerank_export.dataset.synthetic import app_store_log

HEADS = {"label": ("click", "like", "buy"), "amount": ("spent",)}


def with_outcomes(rows, day=0):
    """`like` is unknown in a third of the rows. `buy` is empty without a click, and `spent` is 0
    without a purchase, and otherwise has a long tail."""
    log, random = app_store_log(rows, day=day), np.random.default_rng(day)
    click = log["click"].to_numpy()
    games = (log["category"] == "games").to_numpy()
    like = random.random(rows) < np.where(games, 0.6, 0.05)
    buy = click * (random.random(rows) < np.where(games, 0.7, 0.4))
    return log.with_columns(
        like=pl.Series(like.astype(int)).set(pl.Series(random.random(rows) < 1 / 3), None),
        buy=pl.Series(buy).set(pl.Series(click == 0), None),
        spent=(buy * random.lognormal(np.where(games, 4, 3), 1)).round(2),
    )
