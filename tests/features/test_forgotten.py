import numpy as np
import pytest

from tests.support.forgotten import forgotten, traces
from widerank.features.forgotten import NOBODY, DamagedRecordError, Forgotten
from widerank.features.vocabulary import Vocabulary
from widerank.signals.subjects import id_keys

STORED = b'{"format":1,"hashes":{"85fc4bd5bc3a7e6e4d675663cee7d2db":"qXGY/b93UzTLQqPgauLCeA=="}}'


def test_it_knows_every_spelling_of_an_id_and_no_other_id():
    users = forgotten("42", "zoe\u0308")
    assert all(spelling in users for spelling in (42, 42.0, " 42.00 ", "zo\u00eb", "zoe\u0308"))
    assert not any(other in users for other in ("042", "zoe", None, "", True, [42], 4.2))


def test_many_keys_at_once_give_the_same_answers():
    ids = [f"user{number}" for number in range(50_000)]
    users = forgotten(*ids[::5])
    assert users.among(id_keys(ids)).tolist() == [number % 5 == 0 for number in range(50_000)]
    assert not users.among(np.zeros(1, np.uint64)).any()


def test_records_with_different_salts_merge_and_hold_no_id():
    one, other = forgotten("someone"), forgotten("someone", "another")
    assert one.encode()[-20:] not in other.encode()
    both = Forgotten.decode((one | other).encode(), "a test")
    assert "someone" in both
    assert "another" in both
    assert both | one is both
    assert both.with_keys(id_keys(["another"])) is both
    assert not any(trace in both.encode() for trace in traces("someone"))


def test_a_stored_record_stays_readable():
    users = Forgotten.decode(STORED, "a test")
    assert [user in users for user in ("u17", 42, "u18")] == [True, True, False]


@pytest.mark.parametrize("content", [b"", STORED[:-9], STORED.replace(b":1,", b":2,")])
def test_a_damaged_or_newer_record_is_not_taken_for_an_empty_one(content):
    with pytest.raises(DamagedRecordError, match="that place"):
        Forgotten.decode(content, "that place")


def test_both_spellings_in_a_vocabulary_of_format_1_are_found(tmp_path):
    Vocabulary.of(["7", "101.0", "101", "8"]).save(tmp_path)
    assert forgotten(101).codes_in(Vocabulary.open(tmp_path)).tolist() == [3, 4]
    assert not len(NOBODY.codes_in(Vocabulary.of([])))
