import math
import random
import warnings

import numpy as np
import pytest

from widerank.errors import RequestError
from widerank.ranking.columns import SEVERAL, Converter, Form
from widerank.ranking.formula import LARGEST_SCORE, parse_filter, parse_formula

ROWS = {
    "a": [2, None, 0, -4],
    "b": [0.5, 3, None, 0],
    "watch time": [1, 2, 3, 4],
    "class": [5],
    "µ": [7],
    "brand": ["acme", "007", None, 7],
    "tags": [["x", "y"], [], ["y"], None],
    "muted": [["acme", "7"]],
    "author": [2**60, 2**60 + 1, "x", None],
    "day": ["2025-01-30", "2025-01-31T01:00:00+01:00", None, "2025-02-02 00:00:00"],
    "released": ["2025-01-31T00:00:00Z", "2025-01-31", 1738281600, "2025-01-31T09:00:00Z"],
    "in_stock": [True, "no", "yes", None],
}


def columns(expression, rows):
    found = {use: Converter(use.form, None).stored(rows[use.name]) for use in expression.uses}
    lists = [use.as_tokens() for use in found if use.form is Form.KEY and SEVERAL in found[use]]
    return found | {use: Converter(use.form, None).stored(rows[use.name]) for use in lists}


def scores(text, rows=ROWS, size=4):
    formula = parse_formula(text)
    return formula.numbers(columns(formula, rows), size).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a + 2 * b", [3, 6, 0, -4]),
        ("-a ** 2", [-4, 0, 0, -16]),
        ("1 + a / b", [5, 1, 1, 1]),
        ("a ** 0.5", [2**0.5, 0, 0, 0]),
        ("b ** -1", [2, 1 / 3, 0, 0]),
        ("min(a, b, 1) + max(a, 1)", [2.5, 1, 1, -3]),
        ("coalesce(a, b, 9)", [2, 3, 0, -4]),
        ("coalesce(a / b, 9)", [4, 9, 9, 9]),
        ("exp(log(`watch time`)) * class + µ", [12, 17, 22, 27]),
        ("log(a)", [math.log(2), *[-708.3964185] * 3]),
        ("1 + (brand == 'acme') + (b < 1)", [3, 1, 1, 2]),
        ("exp(1000) * a", [1e38, 0, 0, -1e38]),
        ("coalesce((day - '2025-01-31') / 86400, 9)", [-1, 0, 9, 2]),
        ("\n 3 \n", [3] * 4),
    ],
)
def test_formulas(text, expected):
    assert scores(text) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "passing"),
    [
        ("a < 1", [2, 3]),
        ("not a >= 1", [1, 2, 3]),
        ("a * 2 < 1", [2, 3]),
        ("-5 < a <= 0", [2, 3]),
        ("a == null or b == null", [1, 2]),
        ("a != 2", [1, 2, 3]),
        ("a == 2.0 or a in [-4]", [0, 3]),
        ("a == b * 4", [0]),
        ("brand == '007'", [1]),
        ("brand == 7", [3]),
        ("brand not in ('acme', 'zeta')", [1, 2, 3]),
        ("'y' in tags and not 'x' in tags", [2]),
        ("tags in ['x', 'z']", [0]),
        ("brand in muted", [0, 3]),
        (f"author == {2**60 + 1}", [1]),
        ("day >= '2025-01-31'", [1, 3]),
        ("day < 1738281600", [0]),
        ("released == '2025-01-31'", [0, 1, 2]),
        ("released not in ['2025-01-31T01:00+01:00']", [3]),
        ("in_stock", [0, 2]),
        ("in_stock == False", [1]),
        ("brand in []", []),
        ("true", [0, 1, 2, 3]),
    ],
)
def test_filters(text, passing):
    condition = parse_filter(text)
    assert np.flatnonzero(condition.holds(columns(condition, ROWS), 4)).tolist() == passing


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a whole expression"),
        ("watch time", "between backticks"),
        ("a = 1", "character 3 is '='; compare with =="),
        ("a ^ 2", "write a power as"),
        ("brand == 'acme", "close the quotes"),
        ("__import__('os')", "'__import__' is no function"),
        ("a.real", "character 2"),
        ("a[0]", "a list can only follow"),
        ("min(*a)", "min takes two or more values, not 1"),
        ("sqrt(a)", "for a power or a root"),
        ("a > 0 AND b > 0", "in lower case"),
        ("a is null", "write == null"),
        ("a if b else 0", "multiply by it"),
        ("min(a, **b)", "only a function takes"),
        ("a + 'x'", "'x' is no number"),
        ("a < '2025-02-30'", "nor a date"),
        ("a in [b]", "a list of strings or numbers"),
        ("1 < (2 < a < 3) < 4", "chain"),
        ("-" * 300 + "a", "over 200 names"),
        ("(" * 100 + "a" + ")" * 100, "over 200 names"),
        ("1" * 5000, "over 4,096 characters"),
    ],
)
def test_what_is_no_formula_is_refused_with_its_cause(text, cause):
    with pytest.raises(RequestError, match=cause):
        parse_formula(text)


def test_the_deepest_formulas_within_the_limit_work():
    assert scores("-" * 198 + "b") == [0.5, 3, 0, 0]
    assert scores("(" * 99 + "b" + ")" * 99) == [0.5, 3, 0, 0]
    assert scores("not " * 198 + "b") == [1, 1, 0, 0]
    assert scores("1**" * 199 + "1") == [1] * 4


def test_any_text_is_refused_or_gives_finite_scores():
    draw = random.Random(0)
    atoms = ["a", "b", "tags", "brand", "muted", "0", "1", "1e999", ".5", "9" * 120, "'x'", "null"]
    operators = ["+", "-", "*", "/", "**", "<", "==", "!=", "in", "not", "and", "or", ","]
    others = [*"()[]`'\0\ud800", "log(", "exp(", "min(", "coalesce(", "true"]
    words = atoms * 3 + operators * 2 + others
    accepted = 0
    with warnings.catch_warnings(action="error"):
        for _ in range(20_000):
            text = " ".join(draw.choices(words, k=draw.randint(1, 7)))
            try:
                formula, condition = parse_formula(text), parse_filter(text)
            except RequestError:
                continue
            rows = {use.name: ROWS.get(use.name, [1]) for use in (*formula.uses, *condition.uses)}
            assert np.abs(scores(text, rows)).max() <= LARGEST_SCORE, text
            holds = condition.holds(columns(condition, rows), 4)
            assert (holds.dtype, holds.shape) == (bool, (4,)), text
            accepted += 1
    assert accepted > 1000


def random_formula(draw, depth):
    """Its text, and a function that computes it for one row in plain Python."""
    if not depth or draw.random() < 0.2:
        if name := draw.choice(["a", "b", None]):
            return name, lambda row: row[name] or 0
        constant = draw.choice([0, 1, 2, 0.5])
        return str(constant), lambda row: constant
    (left, f), (right, g) = random_formula(draw, depth - 1), random_formula(draw, depth - 1)
    return draw.choice(
        [
            (f"({left} + {right})", lambda row: f(row) + g(row)),
            (f"({left} - {right})", lambda row: f(row) - g(row)),
            (f"({left} * {right})", lambda row: f(row) * g(row)),
            (f"({left} / {right})", lambda row: f(row) / g(row) if g(row) else 0),
            (f"({left} ** 2)", lambda row: f(row) ** 2),
            (f"min({left}, {right})", lambda row: min(f(row), g(row))),
            (f"max({left}, -{right})", lambda row: max(f(row), -g(row))),
            (f"log(1 + abs({left}))", lambda row: math.log(1 + abs(f(row)))),
        ]
    )


def test_random_formulas_agree_with_plain_arithmetic():
    draw = random.Random(1)
    rows = [{"a": a, "b": b} for a, b in zip(ROWS["a"], ROWS["b"], strict=True)]
    for _ in range(1000):
        text, compute = random_formula(draw, 4)
        assert scores(text) == pytest.approx(list(map(compute, rows))), text
