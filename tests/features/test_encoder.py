import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.encoded import small_encoder
from widerank.features import vocabulary
from widerank.features.kinds.category import CategoryCodec
from widerank.features.kinds.multi import MultiCodec
from widerank.features.kinds.number import NumberCodec
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Feature, Kind, Side
from widerank.features.values import BadValueError, id_token, token
from widerank.features.vocabulary import Vocabulary

seeded = settings(max_examples=150, derandomize=True, deadline=None)

TOKENS = ["1995", "true", "1.5", "a", "b", "None", "nan", "<unk>", "(unknown)", "0", "-1", "é\0"]
CATEGORY = Feature("c", Kind.CATEGORY, Side.USER)
NUMBER = NumberCodec(
    Feature("n", Kind.NUMBER, Side.ITEM, edges=(-1.0, 0.0, 2.5, 1e6)), Vocabulary.of([]), False
)

scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=4),
    st.sampled_from([*TOKENS, 1995, 1995.0, " a ", "TRUE", "1995.00", "a|b", 10**400, -1, 0]),
)
numbers = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.sampled_from(["2.5", "NA", 10**400])
)


def vocabulary_of(held):
    known = Vocabulary.of(TOKENS)
    if held:
        known.hold()
    return known


def multi(width=3, held=True):
    return MultiCodec(Feature("m", Kind.MULTI, Side.USER, width), vocabulary_of(held), False)


def code(text):
    return FIRST_KNOWN + TOKENS.index(text)


@seeded
@given(st.lists(scalars, max_size=6).map(lambda values: values * 5), st.booleans())
def test_a_category_encodes_alike_alone_and_in_a_column_held_or_on_disk(values, held):
    expected = [
        MISSING if text is None else code(text) if text in TOKENS else UNKNOWN
        for text in map(token, values)
    ]
    codec = CategoryCodec(CATEGORY, vocabulary_of(held), False)
    assert codec.many(values)[:, 0].tolist() == expected
    assert [codec.one(value) for value in values] == expected


@seeded
@given(st.lists(numbers, max_size=6))
def test_a_number_encodes_alike_alone_and_in_a_column_and_stays_in_range(values):
    codes = NUMBER.many(values)[:, 0].tolist()
    assert codes == [NUMBER.one(value) for value in values]
    assert all(0 <= each < NUMBER.size for each in codes)


@seeded
@given(st.lists(st.one_of(scalars, st.lists(scalars, max_size=6)), max_size=5), st.booleans())
def test_a_list_encodes_alike_alone_and_in_a_column(values, held):
    codec = multi(held=held)
    assert codec.many(values).tolist() == [codec.one(value) for value in values]


@seeded
@given(st.one_of(st.integers(), st.floats(allow_nan=False, allow_infinity=False), st.booleans()))
def test_a_json_value_means_what_its_text_in_a_log_means(value):
    text = json.dumps(value)
    assert token(value) == token(text)
    assert NUMBER.one(value) == NUMBER.one(text)


@pytest.mark.parametrize(
    ("value", "bucket"),
    [(-math.inf, 0), (-1.0, 1), ("-0", 2), (2.4999, 2), ("2.5", 3), (10**400, 4), (1e308, 4)],
)
def test_numbers_fall_in_their_buckets(value, bucket):
    assert NUMBER.one(value) == FIRST_KNOWN + bucket


@pytest.mark.parametrize("value", [None, math.nan, "", "NA", " null "])
def test_missing_numbers(value):
    assert NUMBER.one(value) == MISSING


@pytest.mark.parametrize("value", ["1,5", "ten", "1_000", "0x1F", "١٢", [1]])
def test_what_is_no_number_is_refused(value):
    with pytest.raises(BadValueError, match="expected a number"):
        NUMBER.many([1, value])


def test_no_text_is_special():
    codes = CategoryCodec(CATEGORY, vocabulary_of(held=True), False).many(TOKENS)[:, 0]
    assert codes.tolist() == list(range(FIRST_KNOWN, FIRST_KNOWN + len(TOKENS)))


def test_ids_are_opaque():
    big = 2**70
    ids = Vocabulary.of(["42", "042", str(big), str(big + 1)])
    assert ids.codes([42, "42", "042", big + 1, big], id_token).tolist() == [2, 2, 3, 5, 4]
    for value in (42.5, True):
        with pytest.raises(BadValueError):
            ids.codes([value], id_token)


def test_a_list_is_a_set_that_keeps_its_latest_values():
    codec = multi(width=3)
    a, b = code("a"), code("b")
    assert codec.one("b|a") == codec.one(["a", None, "b", "a"]) == [a, b, MISSING]
    assert codec.one('["b","a"]') == codec.one("['b', 'a']") == codec.one("b|a")
    assert codec.one("True|1995.0|| a") == [code("1995"), code("true"), a]
    assert codec.one(["x", "y", "b"]) == [UNKNOWN, b, MISSING]
    assert codec.one([1995, True, 1.5, "a", "b"]) == [code("1.5"), a, b]
    assert codec.one([]) == codec.one("") == codec.one(None) == [MISSING] * 3


def test_tokens_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(vocabulary, "token_hash", len)
    codes = Vocabulary.of(["ab", "cd", "e"]).codes(["cd", "zz", "e", "ab"], token)
    assert codes.tolist() == [3, UNKNOWN, 4, 2]


@pytest.mark.parametrize("held", [False, True])
def test_a_large_vocabulary_gives_every_token_its_own_code(held):
    known = Vocabulary.of(map(str, range(30_000)))
    if held:
        known.hold()
    values = [*range(-50, 30_050), " 7", None]
    expected = [UNKNOWN] * 50 + [*range(2, 30_002)] + [UNKNOWN] * 50 + [9, MISSING]
    assert known.codes(values, token).tolist() == expected
    assert known.codes(values[:-2], token).tolist() == expected[:-2]
    assert [known.code(value, token) for value in values] == expected


def test_an_encoder_opens_as_it_was_saved(tmp_path):
    encoder = small_encoder()
    encoder.save(tmp_path)
    opened = type(encoder).open(encoder.spec, tmp_path)
    codes = opened.blank(Side.ITEM, 2)
    opened.fields["item_list"].write_column(codes["item"], ["v3|v1", ["v29", "new"]])
    opened.fields["item_category"].write_value(codes, "v0")
    np.testing.assert_array_equal(codes["item"], [[2, 0, 3, 5, 0, 0], [2, 0, 1, 31, 0, 0]])
