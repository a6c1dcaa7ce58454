"""An explanation gives back the counts and times that a signal was made from."""

from datetime import UTC, datetime

import numpy as np
import pytest
from msgspec.structs import replace

from widerank.signals.counters import FIRST, LATEST
from widerank.signals.definition import HOUR, LAG, WEEKDAY, Definition
from widerank.signals.values import counter_values, time_values
from widerank.signals.words import describe

DAY = 86_400
TWO_HEADS = Definition(
    counters=(("item_id",),),
    half_lives=(3600, DAY, 5 * DAY),
    rates=(0.5, 0.2),
    cycles=(HOUR, WEEKDAY),
    horizon=5 * DAY,
    origin=0,
)


def counter(definition, shown, head):
    counts = np.array([shown, [3, 4, 5], [0, 0, 1]], np.float32)[:, :, None]
    rows = np.zeros((FIRST + 1, 1), np.float32)
    rows[FIRST], rows[LATEST] = 1, 9 * DAY - 5
    (row,) = counter_values(definition, rows, counts, np.float32([9 * DAY])).tolist()
    return describe(definition, "signal:item_id", row, head)


def test_a_counter_is_told_for_the_head_that_is_explained():
    assert counter(TWO_HEADS, [4, 6, 10], 0) == (
        "4 impressions at 1.99 times the usual odds (half-life 1 h); "
        "10 impressions at 1.00 times the usual odds (half-life 5 d); "
        "first seen 5 d ago or earlier, last just now"
    )
    assert counter(TWO_HEADS, [4, 6, 10], 1).startswith("4 impressions at 0.50 times")
    assert describe(TWO_HEADS, "signal:item_id", [0] * 11, 0) == "(nothing known)"


def test_a_log_of_only_positives_has_no_odds():
    words = counter(replace(TWO_HEADS, counts_shown=False), [0, 0, 0], 0)
    assert words.startswith("3 positives (half-life 1 h); 5 positives (half-life 5 d)")


@pytest.mark.parametrize(("lag", "words"), [(0, "just now"), (7200, "2 h ago")])
def test_times(lag, words):
    now = np.array([datetime(2025, 1, 28, 18, tzinfo=UTC).timestamp()])
    values = time_values(TWO_HEADS, now, now - lag)
    assert {
        name: describe(TWO_HEADS, name, rows[0].tolist(), 0) for name, rows in values.items()
    } == {
        LAG: f"last feedback {words}",
        HOUR: "about 18:00 UTC",
        WEEKDAY: "Tuesday",
    }
