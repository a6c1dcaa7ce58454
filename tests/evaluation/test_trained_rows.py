import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from tests.support.logs import write_log
from widerank_export.dataset.encoding import encode
from widerank_export.evaluation.trained_rows import FILE_NAME, TrainedRows, save_trained_rows
from widerank_export.formats.files import Source

ROWS = 3000


def day(number, timed=True):
    """Most users and items are seen once, and so share the code of unknown ids."""
    random = np.random.default_rng(number)
    columns = {
        "user_id": [f"u{number}-{n}" for n in random.integers(ROWS, size=ROWS)],
        "item_id": [f"a{number}-{n}" for n in random.integers(ROWS, size=ROWS)],
        "device": random.choice(["phone", "tv"], ROWS),
    }
    return columns | ({"timestamp": 86_400 * number + np.arange(ROWS)} if timed else {})


@pytest.fixture
def found(tmp_path):
    def run(data, columns):
        (batch,) = Source(write_log(tmp_path / "other.csv", **columns), ["device"]).batches()
        trained = TrainedRows(tmp_path)
        trained.add(*encode(batch, data.encoder, data.tables), columns.get("timestamp"))
        return trained.found()

    return run


@pytest.mark.parametrize("timed", [False, True])
def test_only_rows_that_were_trained_on_are_found(prepared, found, tmp_path, timed):
    data = prepared(day(0, timed))
    save_trained_rows(tmp_path, data.train, data.valid)
    assert not found(data, day(1, timed)).any()
    held = np.concatenate([part.held for part in data.log.parts])
    again = found(data, day(0, timed))
    assert again[~held].all()
    assert again[held].mean() < 0.03
    # The same users and items in other pairs.
    assert not found(data, day(0, timed) | {"item_id": day(0)["item_id"][::-1]}).any()


def test_the_same_impressions_on_a_later_day_are_new(prepared, found, tmp_path):
    data = prepared(day(0))
    save_trained_rows(tmp_path, data.train, data.valid)
    assert not found(data, day(0) | {"timestamp": day(1)["timestamp"]}).any()


def test_a_filter_of_format_1_is_read_and_finds_no_fresh_id(prepared, found, tmp_path):
    data, bits = prepared(day(0), signals=False), np.zeros(ROWS, np.uint8)
    for row in np.hstack(list(data.train.rows(slice(None)))).tolist():
        total = sum(code * xxh3_64_intdigest(b"%d" % n) for n, code in enumerate(row))
        high = total % 2**64 >> 32
        bits[(high >> 3) % ROWS] |= 1 << (high & 7)
    np.savez(tmp_path / FILE_NAME, bits=bits, chance=0.3)
    assert found(data, day(0))[: len(data.train)].all()
    assert not found(data, day(1)).any()
