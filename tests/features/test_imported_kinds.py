"""A kind's fast path for many values gives what its path for one does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import UNSET

from widerank.features.kinds import CODECS
from widerank.features.spec import Feature, Kind, Side
from widerank.features.values import BadValueError
from widerank.features.vocabulary import Vocabulary


def codec(kind, width):
    return CODECS[kind](Feature("x", kind, Side.USER, width), Vocabulary.of(["a", "b"]), False)


@given(st.lists(st.lists(st.sampled_from(["a", "b", "new", None]), max_size=6), max_size=5))
def test_a_padded_list_keeps_its_last_values_in_order(lists):
    codes = [[{"a": 2, "b": 3, "new": 1}[x] for x in values if x][-3:] for values in lists]
    expected = [row + [0] * (3 - len(row)) for row in codes]
    padded = codec(Kind.PADDED_LIST, 3)
    assert padded.many(lists).tolist() == list(map(padded.one, lists)) == expected


def test_a_missing_raw_number_is_not_zero():
    raw, expected = codec(Kind.RAW_NUMBER, 2), [[0, 1], [0, 0], [0, 0], [-2.5, 1]]
    for values in ([0, None, np.nan, -2.5], ["0", "", "n/a", "-2.5"]):
        assert raw.many(values).tolist() == list(map(raw.one, values)) == expected


@pytest.mark.parametrize("kind", CODECS)
@pytest.mark.parametrize("size", [1, 40])
def test_every_kind_refuses_a_gap_in_a_column(kind, size):
    """`Field.write_column` relies on it, to leave such a row as it is."""
    with pytest.raises(BadValueError):
        codec(kind, 2).many([None] * (size - 1) + [UNSET])
