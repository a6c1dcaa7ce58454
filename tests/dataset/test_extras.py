"""Columns of the item table that the model does not use, and what else rules may name."""

import numpy as np
import pytest
from rich.console import Console

import widerank_export
from tests.support.logs import write_log
from widerank import Ranker
from widerank.errors import ForbiddenError, RequestError
from widerank.ranking.pipeline import Pipeline
from widerank.ranking.query import Options, Query
from widerank.repository.policy import Policy, Rule
from widerank.repository.repository import Repository
from widerank.store.schema import Schema

ITEMS = [f"i{number}" for number in range(30)]
EXTRAS = {
    "Title": [f"The tale of {item} " for item in ITEMS],
    "margin": [number / 2 if number else None for number in range(30)],
    "sku": [f"{number:03}" for number in range(30)],
    "owner": [2**60 + number % 7 for number in range(30)],
    "tags": ["a|b", "c", "b|d"] * 10,
}


def train(folder, *, with_items, **settings):
    draw = np.random.default_rng(0)
    users, items = draw.integers(100, size=3000), draw.integers(30, size=3000)
    items[users == 0] %= 3
    log = write_log(
        folder / "log.csv",
        timestamp=1_700_000_000 + 60 * np.arange(3000),
        user_id=users,
        item_id=np.array(ITEMS)[items],
        click=(draw.random(3000) < 0.1 + items / 50).astype(int),
    )
    if with_items:
        mixed = {
            "brand": ["3", "101", "7", "acme", "zeta"] * 6,
            "stars": ["4", "5", "unrated"] * 10,
        }
        table = write_log(folder / "items.csv", item_id=ITEMS, **EXTRAS, **mixed)
        settings |= {"items": table, "ignore": list(EXTRAS), "category": list(mixed)}
    quick = {"model": "wide", "epochs": 1, "search_crosses": False, "console": Console(quiet=True)}
    return widerank_export.train(log, folder / "models", label="click", **quick, **settings)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extras")
    train(folder, with_items=True)
    return folder / "models"


def returned(ranker):
    items = ranker.rank({}, ["i0", "i3", "new"], score="0", return_features=list(EXTRAS)).items
    return [list(item.features.values()) for item in items]


def test_they_are_kept_as_written_and_rules_may_name_them(trained):
    ranker = Ranker.load(trained, 1)
    assert returned(ranker) == [
        ["The tale of i0 ", None, "000", str(2**60), ["a", "b"]],
        ["The tale of i3 ", 1.5, "003", str(2**60 + 3), ["a", "b"]],
        [None] * 5,
    ]
    rules = [{"filter": "'b' in tags and title != null"}, {"cap": "owner", "most": 1}]
    items = ranker.rank({}, ITEMS, 3, score="margin", rules=rules).items
    assert [item.id for item in items] == ["i29", "i27", "i26"]
    assert Schema.of(Repository(trained)).records("item", [{"id": "i1", "margin": 3}])


@pytest.mark.parametrize("name", ["title", "brand", "tags"])
def test_words_are_no_factor_even_if_some_look_like_numbers(trained, name):
    with pytest.raises(RequestError, match=f"'{name}' is not a number"):
        Ranker.load(trained, 1).rank({}, ITEMS, score=f"click * {name}")


def test_numbers_with_one_word_among_them_are_a_factor(trained):
    items = Ranker.load(trained, 1).rank({}, ["i0", "i1", "i2"], score="stars").items
    assert [item.score for item in items] == [5, 4, 0]


def test_seen_is_whether_the_user_was_shown_the_item(trained, ranker):
    def unseen(ranker, user):
        items = ranker.rank(
            {"user_id": user}, [*ITEMS, "new"], rules=[{"filter": "not seen"}]
        ).items
        return {item.id for item in items}

    assert unseen(Ranker.load(trained, 1), 0) == {*ITEMS[3:], "new"}
    assert unseen(Ranker.load(trained, 1), "stranger") == {*ITEMS, "new"}
    with pytest.raises(RequestError, match=r'add_signals = \["user_id\*item_id"\]'):
        unseen(ranker, "u1")
    keyless = Query(ITEMS, {"user_id": 0}, options=Options(rules=(Rule(filter="seen"),)))
    with pytest.raises(ForbiddenError):
        list(Pipeline(Ranker.load(trained, 1).engine, keyless).assemble())


def test_a_retrain_keeps_the_counter_for_seen_even_if_no_signal_helps(trained, prepared):
    draw = np.random.default_rng(1)
    log = {"user_id": draw.integers(10**4, size=500), "item_id": draw.choice(ITEMS, 500)}
    log["timestamp"] = 1_700_000_000 + np.arange(500)
    assert prepared(log).signals is None
    data = prepared(log, live=Repository(trained).open(1))
    assert data.signals.definition.counters == (("user_id", "item_id"),)


def test_a_retrain_keeps_them_and_is_held_back_if_it_does_not_fit_the_policy(trained):
    repository = Repository(trained)
    number = repository.add_policy(Policy("margin", (Rule(filter="not seen"),)))
    repository.reroute(lambda routing: routing.with_policy(number))

    outcome = train(trained.parent, with_items=False, signals=False)

    assert returned(Ranker.load(trained, 2)) == returned(Ranker.load(trained, 1))
    assert (outcome.verdict.failed, repository.live()) == ("policy", 1)
    assert "cannot rank by policy 1: 'seen' needs" in outcome.verdict.reason
