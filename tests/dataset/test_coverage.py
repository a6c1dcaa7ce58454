import hashlib
import uuid

import numpy as np
import pytest

from tests.support.logs import as_version, coin_flips, write_log
from widerank_export.dataset import respelling
from widerank_export.dataset.coverage import check_coverage
from widerank_export.dataset.matching import MismatchError
from widerank_export.formats.files import Source

NUMBERS = list(range(501, 541)) * 10


def digest(number):
    return hashlib.sha256(str(number).encode()).hexdigest()[:32]


def long_id(number):
    return int(digest(number), 16) % 10**18 + 10**18


def spelt(spell, numbers=NUMBERS):
    return [spell(number) for number in numbers]


@pytest.fixture
def coverage(prepared, tmp_path):
    """The notes for a file of the columns `given`, under a version trained on `known`."""

    def check(known, given):
        version = as_version(prepared(known))
        path = write_log(tmp_path / "given.csv", **given)
        return check_coverage(version, Source(path, list(given)).batches())

    return check


RESPELLINGS = {
    "zero-padded": (str, "{:06}".format),
    "padded after a prefix": ("sku{}".format, "sku{:05}".format),
    "case": ("app{}x".format, "APP{}X".format),
    "prefix": (str, "item_{}".format),
    "longer prefix": ("i{}".format, "item-{}".format),
    "suffix": (str, "{}@shop".format),
    "word gap": ("a_{}".format, "a-{}".format),
    "quoted": (str, "'{}'".format),
    "bytes": ("a{}".format, "b'a{}'".format),
    "uuid": (digest, lambda n: str(uuid.UUID(digest(n)))),
    "hashed": (str, digest),
    "thousands": (lambda n: n * 1001, lambda n: f"{n * 1001:,}"),
    "through a float": (long_id, lambda n: int(float(long_id(n)))),
}


@pytest.mark.parametrize("way", RESPELLINGS)
@pytest.mark.parametrize("direction", [1, -1])
def test_respelt_ids_stop_with_both_spellings(coverage, way, direction):
    known, given = (spelt(spell) for spell in RESPELLINGS[way][::direction])
    with pytest.raises(MismatchError, match=r"given.csv, column 'item_id': only \d+%") as error:
        coverage({"item_id": known}, {"item_id": given})
    for side in (known, given):
        assert any(str(value) in str(error.value) for value in side)


def test_ids_in_scientific_notation_stop(coverage):
    with pytest.raises(
        MismatchError, match=r"it has '1\.\d{5}E\+18' where version 1 has '1\d{18}'"
    ):
        coverage({"item_id": spelt(long_id)}, {"item_id": spelt(lambda n: f"{long_id(n):.5E}")})


def test_respelling_is_seen_among_new_ids_and_in_a_sampled_vocabulary(coverage, monkeypatch):
    monkeypatch.setattr(respelling, "_MOST_KNOWN", 15)
    with pytest.raises(MismatchError, match=r"it has '0(5..)' where version 1 has '\1'"):
        coverage({"item_id": NUMBERS}, {"item_id": spelt("0{}".format, range(501, 701))})


@pytest.mark.parametrize(
    ("known", "given"),
    [
        (str, lambda n: n + 1000),
        ("day1-{}".format, "day2-{}".format),
        ("d1_{}".format, "d11_{}".format),
        ("old{}".format, "new{}".format),
        (digest, lambda n: digest(-n)),
        (long_id, lambda n: long_id(-n)),
        (lambda n: 10**18 + n, lambda n: 10**18 + 1000 + n),
    ],
)
def test_new_ids_only_get_a_note(coverage, known, given):
    (note,) = coverage({"item_id": spelt(known)}, {"item_id": spelt(given)})
    assert "only 0% of its ids are in version 1" in note


def test_guests_beside_known_users_are_no_respelling(coverage):
    assert coverage({"user_id": NUMBERS}, {"user_id": NUMBERS * 2 + spelt("g{}".format)}) == []


@pytest.mark.parametrize(
    ("known", "given", "message"),
    [
        (["phone", "tablet"], ["Phone", "tablet"], "'Phone' where version 1 has 'phone'"),
        (["phone", "tablet"], ["1", "2"], "it has '1', '2' and version 1 has '"),
        (["true", "false"], ["on", "off"], "only 0% of its values"),
        (["a|b", "b|c"], ["A|B", "B|C"], "'B' where version 1 has 'b'"),
        (["a|b", "b|c"], ["a;b", "b;c"], "it has 'a;b', 'b;c'"),
    ],
)
def test_a_category_that_was_renamed_stops(coverage, known, given, message):
    with pytest.raises(MismatchError, match=message):
        coverage({"word": known * 50}, {"word": given * 50})


@pytest.mark.parametrize(
    ("known", "given", "share"),
    [
        (["phone", "tablet"], ["phone", "watch"], "50%"),
        (["de", "fr", "us", "br", "it"], ["jp", "kr"], "0%"),
        (["Monday", "Tuesday"], ["Wednesday", "Thursday"], "0%"),
        (["Jan", "Feb"], ["Mar", "Apr"], "0%"),
        (["week-1", "week-2"], ["week-3", "week-4"], "0%"),
    ],
)
def test_new_values_of_a_category_only_get_a_note(coverage, known, given, share):
    (note,) = coverage({"word": known * 50}, {"word": given * 50})
    assert f"column 'word': only {share} of its values" in note


def test_every_file_of_a_training_run_is_checked(prepared, tmp_path):
    log, padded = {"item_id": NUMBERS}, {"item_id": spelt("0{}".format)}
    valid = write_log(tmp_path / "valid.csv", **padded, label=coin_flips(400))
    items = write_log(tmp_path / "items.csv", item_id=padded["item_id"][:40], price=range(40))
    for logs, settings, other in [
        ([log, padded], {}, "log0.csv"),
        ([log], {"valid": valid}, "the training log"),
        ([log], {"items": items}, "items.csv"),
        ([padded], {"previous": as_version(prepared(log))}, "version 1"),
    ]:
        with pytest.raises(MismatchError, match=rf"it has '0?(5..)' where .*{other} has '0?\1'"):
            prepared(*logs, **settings)


def test_a_table_that_lacks_ids_gets_a_note_and_one_that_lacks_all_stops(prepared, tmp_path):
    items = write_log(tmp_path / "items.csv", item_id=range(501, 511), price=np.arange(10) / 4)
    (note,) = prepared({"item_id": NUMBERS}, items=items).notes
    assert f"only 25% of its ids are in {items}" in note
    with pytest.raises(MismatchError, match=r"only 0% of its ids .* has '501'"):
        prepared({"item_id": np.add(NUMBERS, 100)}, items=items)


def test_the_files_of_a_folder_may_differ_in_values_but_not_in_spelling(prepared, tmp_path):
    lake = tmp_path / "lake"
    lake.mkdir()
    labels = coin_flips(400)
    write_log(lake / "a.csv", item_id=NUMBERS, city=["Bonn", "Kiel"] * 200, label=labels)
    write_log(lake / "b.csv", item_id=NUMBERS, city=["Lyon", "Nice"] * 200, label=labels)
    assert prepared(lake).distinct["city"] == 4
    write_log(lake / "c.csv", item_id=spelt("0{}".format), city=["Bonn"] * 400, label=labels)
    with pytest.raises(MismatchError, match=r"c.csv, column 'item_id': .* where .*a.csv has '5"):
        prepared(lake)


@pytest.mark.parametrize("way", ["zero-padded", "case", "prefix", "uuid"])
def test_ids_that_change_their_spelling_within_a_file_stop(prepared, way):
    before, after = (spelt(spell) for spell in RESPELLINGS[way])
    with pytest.raises(MismatchError, match=r"latest rows of .* where the start of the log has"):
        prepared({"item_id": before + after, "timestamp": range(800)})


def test_ids_may_all_be_replaced_within_a_file(prepared):
    news = [f"N{900 + row // 10}" for row in range(2000)]
    assert prepared({"item_id": news, "timestamp": range(2000)}).distinct["item_id"] == 180
