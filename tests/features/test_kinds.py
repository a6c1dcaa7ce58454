"""Text, vectors and dates, as a request gives them."""

import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from widerank.features.encoder import Encoder
from widerank.features.kinds.text import term_codes
from widerank.features.spec import Feature, Kind, Side, Spec
from widerank.features.values import BadValueError

DAY = 86_400
NOON = 1_738_324_800  # 2025-01-31T12:00:00Z
ENCODER = Encoder(
    Spec(
        (
            Feature("title", Kind.TEXT, Side.ITEM, 8),
            Feature("vector", Kind.VECTOR, Side.ITEM, 3, scale=0.5),
            Feature("born", Kind.DATE, Side.ITEM, 2, edges=(0, DAY, 5 * DAY)),
            Feature("age", Kind.DATE, Side.USER, 2, edges=(0, DAY, 5 * DAY), unit="day"),
        ),
        "label",
    ),
    {},
)


def hashed(*terms):
    return [2 + xxh3_64_intdigest(term.encode()) % 65_536 for term in terms]


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Go, CAT!", ["<go>", "<cat>", "<go", "go>", "<ca", "cat", "at>"]),
        ("\uff27\uff2f go", ["<go>", "<go", "go>"]),
        ("東京都4", ["東京", "京都", "<4>", "東", "京", "都"]),
        ("की", ["<की>", "<की", "की>"]),
        (42, ["<42>", "<42", "42>"]),
        (" ?! ", []),
        (None, []),
    ],
)
def test_a_text_has_the_documented_codes(text, terms):
    assert term_codes(text) == hashed(*terms)


def test_a_long_text_keeps_its_first_words():
    words = [f"word{number}" for number in range(10**5)]
    expected = sorted(hashed(*(f"<{word}>" for word in words[:8])))
    codec = ENCODER.fields["title"].codec
    assert codec.one(" ".join(words)) == codec.many([" ".join(words)])[0].tolist() == expected


def test_a_text_that_comes_again_has_the_same_codes_at_each_width():
    values = ["Go, CAT!", None, 42, "Go, CAT!", "42", ""]
    for width in (2, 8, 2):
        feature = Feature("title", Kind.TEXT, Side.ITEM, width)
        codec = Encoder(Spec((feature,), "label"), {}).fields["title"].codec
        assert codec.many(values).tolist() == list(map(codec.one, values))
        assert codec.many([]).shape == (0, width)


def test_a_vector_is_scaled_and_cut_however_it_is_spelt():
    spellings = [[1, -2.0, 1e300], "[1, -2, 1e300]", "1|-2|1e300", ["1", "-2", 10**400 // 10**100]]
    codec = ENCODER.fields["vector"].codec
    assert codec.many(spellings).tolist() == [[0.5, -1, 16]] * 4
    assert codec.many([[1, -2.0, 1e300], [True, 0, 4]]).tolist() == [[0.5, -1, 16], [0.5, 0, 2]]
    assert codec.many([[1, 1, 1], [np.nan] * 3]).tolist() == [[0.5] * 3, [0] * 3]
    assert codec.many([]).shape == (0, 3)
    assert not codec.many([None, "", [], [None] * 3, "NA"]).any()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("vector", value) for value in (3, [1, 2], [1, None, 3], [1, 2, "x"], [1, 2, 10**400])),
        *(("vector", value) for value in ([[1], [2], [3]], [1, np.nan, 3], [1, 2, np.inf])),
        *(("born", value) for value in ("31/01/2025", 3, 1995, 1e300, [NOON], "2025-13-01")),
        ("title", ["a", "b"]),
    ],
)
def test_a_wrong_value_is_refused(name, value):
    with pytest.raises(BadValueError, match="expected"):
        ENCODER.fields[name].codec.one(value)


def ages(name, values, now):
    dates = ENCODER.fields[name].codec.many(values)
    return ENCODER.ages[name].codec.at(dates, now).tolist()


def test_a_date_is_seen_as_its_age_within_the_trained_range():
    spellings = [NOON, NOON * 1000, str(NOON), "2025-01-31T13:00:00+01:00", "2025-01-31 12:00"]
    assert ages("born", spellings, NOON + 2 * DAY) == [[1, 1, 0.25]] * 5
    assert ages("born", [20250131, "1901-01-01", "9999-12-31"], NOON) == [
        [1, 0.5, 0],
        [1, 1, 1],
        [1, 0, 0],
    ]
    assert not np.any(ages("born", [None, "", "N/A", "0000-00-00", 0], NOON))


def test_a_number_is_the_age_itself_if_the_log_had_ages():
    expected = [[1, 0, 0], [1, 1, 0.5], [1, 0.5, 0], [0, 0, 0]]
    assert ages("age", [0, "3", "2025-01-31", None], NOON) == expected
