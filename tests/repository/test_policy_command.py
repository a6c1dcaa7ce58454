import shutil
from pathlib import Path

import pytest

from loadtest.benchmarks.fleet_versions import add_variant
from loadtest.benchmarks.reference.heads import give_heads
from tests.conftest import STORED
from widerank import Ranker
from widerank.commands.models import canary, promote
from widerank.commands.policy import policy
from widerank.errors import InputError, RepositoryError
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary, PolicyCanary
from widerank_export.feedback.join import Join
from widerank_export.feedback.period import Period


@pytest.fixture
def store(own_models, tmp_path):
    def run(text, **options):
        (tmp_path / "policy.toml").write_text(text, "utf-8-sig", newline="\r\n")
        policy(own_models, tmp_path / "policy.toml", **options)
        routing = Repository(own_models).routing()
        return routing.policy, routing.policy_canary

    return run


def test_policies_are_numbered_tried_promoted_and_rolled_back(own_models, store):
    first, second = 'score = "-click"', '[[rules]]\ncap = "category"\nmost = 1'
    assert store(first) == (1, None)
    assert store(second, share=0.1) == (1, PolicyCanary(2, 0.1))
    assert store(second, share=0.5) == (1, PolicyCanary(2, 0.5))
    assert store(second) == (2, None)

    policy(own_models, Path("1"))
    ranking = Ranker.load(own_models).rank({}, ["app1"])
    assert (ranking.policy, ranking.items[0].score) == (1, -ranking.items[0].scores["click"])
    assert Ranker.load(own_models, 1).rank({}, ["app1"]).policy is None


def test_a_request_replaces_the_policys_formula_but_not_its_filters(own_models, store):
    store('score = "bid"\ninputs = ["bid"]\nrules = [{filter = "id != \'a\'"}]')
    ranker, candidates = Ranker.load(own_models), ["a", "b", {"id": "c", "bid": 2}]

    def ids(**arguments):
        return "".join(item.id for item in ranker.rank({}, candidates, **arguments).items)

    assert (ids(), ids(rules=[]), ids(score="1")) == ("cb", "cb", "bc")
    assert ids(rules=[{"cap": "id", "most": 1}, {"pin": "a", "at": 0}]) == "cb"
    assert ids(rules=[{"filter": "id != 'c'"}]) == "b"
    policy(own_models, off=True)
    assert len(Ranker.load(own_models).rank({}, candidates).items) == 3  # `bid` is still accepted.


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('score = "clik"', r"version 1 \(live\) cannot rank .* did you mean 'click'"),
        ('score = "click * bid"', "list it in the policy's `inputs`"),
        ('score = "click +"', "not a whole expression"),
        ('rules = [{cap = "category"}]', "has the keys"),
        ('scor = "click"', "unknown field `scor`"),
        ("score = click", "line 1"),
        ("", "pass --off"),
    ],
)
def test_a_bad_policy_is_refused_and_not_stored(own_models, store, text, cause):
    with pytest.raises((InputError, RepositoryError), match=cause):
        store(text)
    assert Repository(own_models).policies() == {}


def test_a_version_that_lacks_a_policys_names_gets_no_role(own_models, store):
    give_heads(own_models / str(add_variant(own_models, 0)))
    promote(own_models, 2)
    store('score = "like"', share=0.1)

    for command in (promote, canary):
        with pytest.raises(RepositoryError, match="version 1 cannot rank by policy 1: 'like'"):
            command(own_models, 1)
    policy(own_models, end_canary=True)
    canary(own_models, 1)
    with pytest.raises(RepositoryError, match=r"version 1 \(canary\) cannot rank"):
        store('score = "like"')


def test_a_policys_users_are_drawn_independently_of_a_versions():
    users = list(map(str, range(8000)))
    both = sum(Canary(2, 0.5).takes(user) and PolicyCanary(2, 0.5).takes(user) for user in users)
    assert both == pytest.approx(2000, abs=150)


def test_stored_policies_and_their_impressions_are_read(own_models):
    shutil.copytree(STORED / "policies-format-1", own_models, dirs_exist_ok=True)

    ranking = Ranker.load(own_models).rank({"user_id": "u1"}, [f"app{n}" for n in range(10)], 2)
    (logged,) = Join([own_models], Period(0, 0, 1e10)).blocks()

    assert (ranking.policy, [item.id for item in ranking.items]) == (1, ["app7", "app0"])
    assert Repository(own_models).policy_inputs() == ("bid",)
    assert logged.block.policies.tolist() == [2, 2, 1, 1, 1, 1, 2, 2]
    assert logged.block.predictions()[2] == -logged.block.scores()[2]
    assert logged.block.predictions("watch_s")[0] == pytest.approx(42.326469)


def filters(*texts):
    return "".join(f'[[rules]]\nfilter = "{text}"\n' for text in texts)


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["category == 'Games'"], "no stored item passes .* did you mean 'games'"),
        (["device == 'tv' and (age > 9 and Category in ['gmes'])"], "did you mean 'games'"),
        (["category != 'GAMES' or age > 17"], "has category 'GAMES'; did you mean 'games'"),
        (["category == 'zzz'"], "most common values of category are 'video', 'music'"),
        (["price > 1000"], "values of price are .* list 'price' in the policy's `inputs`"),
        (["category == 'games'", "category == 'news'"], "together"),
        (["false"], "no stored item passes the filter 'false'"),
    ],
)
def test_a_filter_that_does_not_fit_the_stored_items_is_refused(own_models, store, texts, cause):
    with pytest.raises(InputError, match=cause):
        store(filters(*texts))
    assert Repository(own_models).policies() == {}


def test_filters_on_values_from_elsewhere_are_accepted(own_models, store):
    elsewhere = "device == 'fridge'", "age > 500", "id == 'new'", "price > 1000 or hour == 3"
    assert store(filters(*elsewhere, "category in ['games', 'yet to come']")) == (1, None)

    assert store('inputs = ["category"]\n' + filters("category in ['Games', 'news']")) == (2, None)
    apps = [{"id": "new", "category": "Games"}, "app5", "app7"]
    assert {item.id for item in Ranker.load(own_models).rank({}, apps).items} == {"new", "app5"}
