import json
from collections import Counter
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from widerank.errors import InputError
from widerank.features.kinds.multi import MultiCodec
from widerank.features.spec import Feature, Kind, Side
from widerank.features.values import tokens
from widerank.features.vocabulary import Vocabulary
from widerank_export.formats.lists import TokenLists
from widerank_export.schema.config import FeatureConfig

FEATURE = Feature("x", Kind.MULTI, Side.USER, width=3)
CODEC = MultiCodec(FEATURE, Vocabulary.of(["b", "1", "true", "a", "c"]), False)

words = st.sampled_from(["a", " a", "b", "c", "new", "", "1.0", "True", "x|y", ",", "[", "]", "é"])
anything = words | st.sampled_from(["it's", '"', "\\", "\t", 1, 1.0, True, None])
compact = partial(json.dumps, separators=(",", ":"), ensure_ascii=False)
spellings = [json.dumps, compact, str, lambda own: "|".join(map(str, own))]


@st.composite
def columns(draw):
    parts = draw(st.sampled_from([words, st.integers(-1, 3), anything]))
    spelt = st.sampled_from(draw(st.lists(st.sampled_from(spellings), min_size=1, max_size=2)))
    return [draw(spelt)(own) for own in draw(st.lists(st.lists(parts, max_size=7), max_size=4))]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(columns())
def test_a_column_of_lists_means_what_each_does_in_a_request(values):
    column = TokenLists.of(pl.Series(values, dtype=pl.String), "|")
    expected = [tokens(value, "|") for value in values]
    assert column.values() == expected
    assert column.codes(CODEC).tolist() == [list(CODEC.one(value)) for value in values]
    rows, largest = column.tally(np.full(len(values), 2))
    assert dict(zip(column.tokens, rows, strict=True)) == Counter(
        token for own in expected for token in [*set(own)] * 2
    )
    assert largest == max((len(set(own)) for own in expected), default=0)


def test_a_nested_list_among_flat_ones_is_refused_by_its_row(prepared):
    column = ['["a","b"]', '["b"]'] * 150 + ['["b",["c"]]']
    with pytest.raises(InputError, match=r"row 301: .* is not a flat list"):
        prepared({"x": column}, features={"x": FeatureConfig(kind=Kind.MULTI)})
