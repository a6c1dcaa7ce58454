import numpy as np
import polars as pl
import pytest


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """20 users and 30 items. `item_id` is raw, and `item` is the same as an index."""
    random = np.random.default_rng(0)
    users, items = random.integers(20, size=400), random.integers(1, 31, size=400)
    histories = [random.integers(1, 31, size=random.integers(5)) for _ in users]
    columns = {
        "user_id": users,
        "item_id": [f"app{item}" for item in items],
        "item": items,
        "price": items / 8,
        "hour": random.integers(24, size=400),
        "history": ["|".join(f"app{item}" for item in history) for history in histories],
        "taste": [f"[{user / 10}, 0.25]" for user in users],
        "click": random.integers(2, size=400),
    }
    path = tmp_path_factory.mktemp("sample") / "sample.csv"
    pl.DataFrame(columns).write_csv(path)
    return path
