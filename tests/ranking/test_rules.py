"""The rules, against a slow implementation that follows docs/rules.md word for word."""

import math
import random
from collections import Counter

import msgspec
import pytest

from widerank.errors import RequestError
from widerank.ranking import arrange, diversity

NAMES = ("author", "tags")


def values(candidate, name):
    value = candidate.get(name)
    return set(value if isinstance(value, list) else [] if value is None else [value])


def breaks_cap(items, rules):
    return any(
        count > rule["most"]
        for rule in rules
        if "cap" in rule
        for count in Counter(v for item in items for v in values(item, rule["cap"])).values()
    )


def lacking(rule, candidate, position, placed):
    name = rule["spread"]
    alike = [at for at, item in placed if values(item, name) & values(candidate, name)]
    return max([0, *(rule["gap"] + 1 - abs(position - at) for at in alike)])


def cosine(one, other):
    a, b = ({(name, v) for name in NAMES for v in values(item, name)} for item in (one, other))
    return len(a & b) / math.sqrt(len(a) * len(b)) if a and b else 0


def slowly(candidates, rules, top_k):
    """The ids to return, and the rules that are not met."""
    waiting = sorted(candidates, key=lambda candidate: -candidate["merit"])
    if any("filter" in rule for rule in rules):
        waiting = [candidate for candidate in waiting if candidate["merit"] > 2]
    spreads, unmet, pins = [rule for rule in rules if "spread" in rule], [], []
    for rule in sorted((rule for rule in rules if "pin" in rule), key=lambda rule: rule["at"]):
        found = [candidate for candidate in waiting if candidate["id"] == rule["pin"]]
        waiting = [candidate for candidate in waiting if candidate not in found]
        if found and not breaks_cap([*found, *(item for _, item in pins)], rules):
            pins.append((rule, found[0]))
        else:
            unmet.append(rule)
    weight = sum(rule.get("diversify", 0) for rule in rules)
    merits = [candidate["merit"] for candidate in waiting]
    chosen = []

    def badness(candidate):
        placed = [*enumerate(chosen), *((rule["at"], item) for rule, item in pins)]
        relevance = (candidate["merit"] - min(merits)) / (max(merits) - min(merits) or 1)
        similarity = max([0, *(cosine(candidate, item) for item in chosen)])
        gaps = sum(lacking(rule, candidate, len(chosen), placed) for rule in spreads)
        return gaps, -((1 - weight) * relevance - weight * similarity)

    while len(chosen) < (top_k or math.inf):
        counted = [*chosen, *(item for _, item in pins)]
        allowed = [
            candidate for candidate in waiting if not breaks_cap([*counted, candidate], rules)
        ]
        if pins and (pins[0][0]["at"] == len(chosen) or not allowed):
            rule, best = pins.pop(0)
            unmet += [rule] * (rule["at"] != len(chosen))
        elif allowed:
            waiting.remove(best := min(allowed, key=badness))
        else:
            break
        unmet += [
            rule for rule in spreads if lacking(rule, best, len(chosen), [*enumerate(chosen)])
        ]
        chosen.append(best)
    return [candidate["id"] for candidate in chosen], {str(rule) for rule in unmet}


def random_case(draw):
    authors = [None, *"abcdefgh"[: draw.randint(1, 8)]]
    candidates = [
        {
            "id": f"c{number}",
            "merit": draw.randint(0, 12),
            "author": draw.choice(authors),
            "tags": draw.sample("uvwxyz", draw.randint(0, 2)),
        }
        for number in range(draw.randint(1, 20))
    ]
    pinned, positions = draw.sample(range(22), 3), draw.sample(range(12), 3)
    rules = [
        {"filter": "merit > 2"},
        *({"cap": name, "most": draw.randint(1, 4)} for name in NAMES),
        *({"spread": name, "gap": draw.randint(1, 4)} for name in NAMES),
        {"diversify": draw.choice([0.3, 0.7, 1]), "by": NAMES},
        *({"pin": f"c{item}", "at": at} for item, at in zip(pinned, positions, strict=True)),
    ]
    return candidates, draw.sample(rules, draw.randint(1, 6)), draw.choice([None, 1, 5, 10])


def ranked(ranker, candidates, rules, top_k=None):
    ranking = ranker.rank({}, candidates, top_k, score="merit", rules=rules, return_features=NAMES)
    unmet = set(map(str, msgspec.to_builtins(ranking.unmet_rules)))
    return [item.id for item in ranking.items], unmet


def test_random_rules_give_what_the_slow_implementation_gives(ranker):
    draw = random.Random(0)
    for _ in range(1500):
        case = random_case(draw)
        assert ranked(ranker, *case) == slowly(*case), case


def feed(authors):
    return [
        {"id": f"{author}{place}", "merit": -place, "author": author, "tags": None}
        for place, author in enumerate(authors)
    ]


def authors_of(ids):
    return "".join(key[0] for key in ids)


def test_a_spread_that_cannot_be_kept_does_its_best_and_says_so(ranker):
    rule = {"spread": "author", "gap": 3}
    ids, unmet = ranked(ranker, feed("aaabbb"), [rule])
    assert (authors_of(ids), unmet) == ("ababab", {str(rule)})


def test_a_spread_that_takes_too_long_is_given_up_but_no_cap_is(ranker, monkeypatch):
    monkeypatch.setattr(arrange, "MOST_COMPARISONS", 8)
    rules = [{"spread": "author", "gap": 1}, {"cap": "author", "most": 5}]
    ids, unmet = ranked(ranker, feed("aaaaaabbbbbb"), rules)
    assert (authors_of(ids)[:2], unmet) == ("ab", {str(rules[0])})
    assert Counter(authors_of(ids)) == {"a": 5, "b": 5}


def test_below_the_diversified_positions_the_score_decides(ranker):
    candidates = feed("a" * 300 + "b" * 400)
    ids, _ = ranked(ranker, candidates, [{"diversify": 1, "by": ["author"]}])
    rest = [int(key[1:]) for key in ids[diversity.POSITIONS :]]
    assert (ids[:2], len(set(ids)), rest) == (["a0", "b300"], 700, sorted(rest))


def test_diversify_compares_the_items_categories_by_default(ranker):
    def categories(*rules):
        apps = [f"app{number}" for number in range(40)]
        ranking = ranker.rank({}, apps, 4, rules=rules, return_features=["category"])
        return [item.features["category"] for item in ranking.items]

    assert len(set(categories())) < len(set(categories({"diversify": 0.9}))) == 4
    assert categories({"diversify": 0}) == categories()


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ([{"cap": "category"}], r"rules\[0\] has the keys \['cap'\]"),
        ([{"filter": "price < 1", "most": 2}], r"rules\[0\] has the keys"),
        ([{"cap": "category", "most": 0}], ">= 1"),
        ([{"sprad": "category", "gap": 1}], "unknown field `sprad`"),
        ([{"cap": "category", "most": 1}] * 9, "over 8 caps and spreads"),
        ([{"diversify": 2}], "<= 1"),
        ([{"diversify": 0.1}] * 2, "twice"),
        ([{"pin": 7, "at": 0}, {"pin": "7", "at": 1}], "same id or position"),
        ([{"cap": "iid", "most": 1}], "did you mean 'item_id'"),
        ([{"cap": "catgory", "most": 1}], "did you mean 'category'"),
        ([{"filter": "category > 1"}], "'category' is not a number"),
        ([{"filter": "price > 0"}] * 33, "length <= 32"),
        ([{"filter": "price > " + "0" * 3000}] * 2, "send a long list in the context"),
        ([{"cap": "long", "most": 1}], "too many for a rule"),
    ],
)
def test_bad_rules_are_refused_with_their_cause(ranker, rules, cause):
    context = {"long": list(range(9000))} if "long" in str(rules[0].get("cap")) else {}
    with pytest.raises(RequestError, match=cause):
        ranker.rank(context, [f"app{number}" for number in range(9)], rules=rules)
