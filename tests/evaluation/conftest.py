import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def impressions():
    """Rows for `models`, with ids that it knows and ids that it does not, out of time order."""
    draw = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "user_id": draw.choice(["u1", "u2", "u3", "u4", "007"], 120),
            "item_id": draw.choice([*(f"app{number}" for number in range(10)), "new"], 120),
            "device": draw.choice(["phone", "tv", "fridge"], 120),
            "hour": draw.integers(24, size=120),
            "timestamp": draw.integers(30, size=120),
            "click": draw.integers(2, size=120),
        }
    )


@pytest.fixture(scope="session")
def served(ranker, impressions):
    """What `Ranker` gives each of `impressions`."""
    contexts = impressions.select("user_id", "device", "hour").to_dicts()
    pairs = zip(contexts, impressions["item_id"], strict=True)
    return np.array([ranker.rank(context, [item]).items[0].score for context, item in pairs])
