"""One value under its many spellings."""

import math

import numpy as np
import pytest

from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN
from widerank.features.values import BadValueError, id_token, number, token, tokens
from widerank.features.vocabulary import Vocabulary

COMPOSED, DECOMPOSED = "caf\u00e9", "cafe\u0301"


def looked_up(vocabulary, values, tokenise=token):
    """The codes, which must be the same one at a time and in bulk, before and after `hold`."""
    codes = [vocabulary.code(value, tokenise) for value in values]
    assert vocabulary.codes(values * 13, tokenise).tolist() == codes * 13
    vocabulary.hold()
    assert vocabulary.codes(values * 13, tokenise).tolist() == codes * 13
    assert [vocabulary.code(value, tokenise) for value in values] == codes
    return codes


def test_a_whole_float_is_the_integer_id():
    assert {id_token(value) for value in (101, 101.0, "101.0", " 101.00", "101.")} == {"101"}
    assert [id_token(value) for value in ("0101", "101.5", "a.0")] == ["0101", "101.5", "a.0"]
    assert {id_token(value) for value in ("\\N", math.nan, " ", None)} == {None}
    assert id_token(2.0**53 - 1) == "9007199254740991"
    with pytest.raises(BadValueError, match="too large to be exact"):
        id_token(2.0**53)


def test_unicode_has_one_form():
    assert id_token(DECOMPOSED) == token(DECOMPOSED) == COMPOSED
    assert tokens(f"{DECOMPOSED}|a", "|") == [COMPOSED, "a"]


@pytest.mark.parametrize(
    "known", [["true", "false"], ["t", "f"], ["Y", "N"], ["1", "0"], ["Yes", "No", "t", "f", "NA"]]
)
def test_booleans_match_however_they_are_spelt(known):
    yes = [True, 1, 1.0, "1", "1.0", "t", "T", "TRUE", "yes", "Y", " y "]
    no = [False, 0, 0.0, "0", "f", "False", "NO", "n"]
    codes = looked_up(Vocabulary.of(known), [*yes, *no, "maybe", 2, None])
    assert codes == [2] * len(yes) + [3] * len(no) + [UNKNOWN, UNKNOWN, MISSING]
    assert [number(value) for value in yes + no] == [1] * len(yes) + [0] * len(no)


@pytest.mark.parametrize("known", [["F", "M"], ["NO", "SE"], ["NO"], ["0", "1", "2"], ["F", "Y"]])
def test_other_categories_are_no_booleans(known):
    assert looked_up(Vocabulary.of(known), [False, "no", "f", "true"]) == [UNKNOWN] * 4


def test_ids_are_no_booleans():
    assert looked_up(Vocabulary.of(["0", "1"]), ["y", "f", 1], id_token) == [UNKNOWN, UNKNOWN, 3]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("{3,4}", ["3", "4"]),
        ('{"a, b",c d,NULL,"say \\"hi\\""}', ["a, b", "c d", 'say "hi"']),
        ("{'a', 'b'}", ["a", "b"]),
        ("[ 3.  4.\n 10.]", ["3", "4", "10"]),
        ("[9.774516e+06 1.000000e+00]", ["9774516", "1"]),
        ("['a' 'b c']", ["a", "b c"]),
        ("array(['a', 'b'], dtype='<U1')", ["a", "b"]),
        ("[np.int64(3), np.str_('a (b)'), np.float64(nan)]", ["3", "a (b)"]),
        ("(3, 4)", ["3", "4"]),
        ("('a',)", ["a"]),
        ("(no genres, listed)", ["(no genres, listed)"]),
        *((empty, []) for empty in ("{}", "[]", "()", "set()")),
    ],
)
def test_lists_as_programs_print_them(text, parts):
    assert tokens(text, "|") == parts


def test_a_stored_vocabulary_keeps_its_codes_under_earlier_spellings(tmp_path):
    # Past one piece of the scan, and so large that it is held as hashes.
    filler = [f"a.{place}1" for place in range(9000)]
    Vocabulary.of([*filler, "101.0", DECOMPOSED, "7.0", "7", "\\N"]).save(tmp_path)
    first = FIRST_KNOWN + len(filler)
    values = ["101.0", "101", 101, 101.0, DECOMPOSED, COMPOSED, "7.0", "7", "\\N", "a.01"]
    expected = [first] * 4 + [first + 1] * 2 + [first + 2, first + 3, first + 4, FIRST_KNOWN]
    vocabulary = Vocabulary.open(tmp_path)
    assert looked_up(vocabulary, values, id_token) == expected
    assert len(set(vocabulary.tokens)) == len(filler) + 5


def test_a_vocabulary_in_normal_form_stays_mapped(tmp_path):
    Vocabulary.of([COMPOSED, "1.5", "v1.0", "10"]).save(tmp_path)
    assert isinstance(Vocabulary.open(tmp_path).tokens.data.base, np.memmap)
