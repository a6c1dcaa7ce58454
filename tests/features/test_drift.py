import numpy as np
import pytest

from widerank.features.contract import Rows
from widerank.features.drift import FEWEST_ROWS, Baseline, distributions
from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Feature, Kind, Side, Spec
from widerank.features.vocabulary import Vocabulary

SIZES = {"id": 100_000, "device": 3, "tags": 500, "constant": 0}
FEATURES = (
    Feature("id", Kind.CATEGORY, Side.USER),
    Feature("device", Kind.CATEGORY, Side.USER),
    Feature("age", Kind.NUMBER, Side.USER, edges=tuple(map(float, range(127)))),
    Feature("constant", Kind.CATEGORY, Side.USER),
    Feature("tags", Kind.MULTI, Side.USER, width=4),
)


@pytest.fixture(scope="module")
def encoder():
    vocabularies = {name: Vocabulary.of(map(str, range(size))) for name, size in SIZES.items()}
    return Encoder(Spec(FEATURES, "label"), vocabularies)


def drawn(count, seed):
    draw = np.random.default_rng(seed)
    tags = FIRST_KNOWN + draw.zipf(1.3, (count, 4)) % 500
    tags[np.arange(4) >= draw.integers(5, size=(count, 1))] = MISSING
    columns = [draw.integers(100_000, size=count), draw.choice(3, count, p=[0.7, 0.2, 0.1])]
    columns += [draw.integers(128, size=count), np.full(count, UNKNOWN - FIRST_KNOWN)]
    codes = np.column_stack([FIRST_KNOWN + np.column_stack(columns), tags]).astype(np.int32)
    return Rows({"user": codes}, {"user": Side.USER})


@pytest.fixture(scope="module")
def drift(encoder):
    baseline = Baseline(encoder, distributions(encoder, drawn(20_000, 0)))
    return lambda rows: dict(
        zip(baseline.names, baseline.drift(baseline.counts(rows)), strict=True)
    )


def test_the_smallest_samples_of_the_same_traffic_raise_no_alarm(drift):
    figures = np.array([[*drift(drawn(FEWEST_ROWS, seed)).values()] for seed in range(1, 200)])

    assert figures.max() < 0.25
    assert figures.mean() < 0.02


def test_it_is_the_population_stability_index(drift):
    rows = drawn(20_000, 1)
    rows["user"][:, 1] = FIRST_KNOWN + np.arange(20_000) % 3
    then = np.array([0.7, 0.2, 0.1])

    figures = drift(rows)

    assert figures.pop("device") == pytest.approx((1 / 3 - then) @ np.log(1 / 3 / then), abs=0.03)
    assert max(figures.values()) < 0.01


@pytest.mark.parametrize(
    ("name", "code"), [("id", UNKNOWN), ("id", 500), ("age", 129), ("tags", MISSING)]
)
def test_a_third_of_the_values_going_wrong_shows(encoder, drift, name, code):
    rows = drawn(1000, 1)
    encoder.fields[name].of(rows)[::3] = code

    assert max(drift(rows).items(), key=lambda pair: pair[1])[0] == name
    assert drift(rows)[name] > 0.25
    assert not any(drift(rows.take(slice(FEWEST_ROWS - 1))).values())
