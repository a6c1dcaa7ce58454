"""A log in which what just happened matters: items live for hours, and users seldom click twice."""

import numpy as np
import polars as pl

START = 1_750_000_000
DAY = 86_400


def news_log(day, rows=6000):
    draw = np.random.default_rng(day)
    seconds = day * DAY + np.sort(draw.integers(DAY // 60, size=rows // 5)).repeat(5) * 60
    items = seconds // 3600 + draw.integers(8, size=rows)
    appeal = np.random.default_rng(99).normal(0, 1.5, 1000)
    return pl.DataFrame(
        {
            "request_id": [f"r{day}-{row // 5}" for row in range(rows)],
            "timestamp": START + seconds,
            "user_id": [f"u{user}" for user in draw.integers(40, size=rows // 5).repeat(5)],
            "item_id": [f"a{item}" for item in items],
            "click": (draw.logistic(size=rows) < appeal[items] - 1).astype(np.int8),
        }
    )
