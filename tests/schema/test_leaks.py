import numpy as np
import pytest

from tests.support.logs import as_version, write_log
from widerank.errors import InputError
from widerank_export.schema import labelled_sample
from widerank_export.schema.config import FeatureConfig

ROWS = 3000
DRAW = np.random.default_rng(0)
LABEL = DRAW.random(ROWS) < 0.3
ITEMS = DRAW.integers(30, size=ROWS)
LOG = {"item_id": ITEMS, "label": LABEL}


def flag(among_positives, among_negatives):
    return (DRAW.random(ROWS) < np.where(LABEL, among_positives, among_negatives)).astype(int)


def shifted(by):
    """A number whose AUC is 0.76 for a shift of 1, 0.92 for 2, and 0.96 for 2.5."""
    return (DRAW.normal(size=ROWS) + by * LABEL).round(3)


OUTCOMES = {
    "stars": (np.where(LABEL, 4, 1) + DRAW.integers(2, size=ROWS), "alone it has AUC 1.000"),
    "x1": (np.where(LABEL, "y", ""), "alone it has AUC 1.000"),
    "x2": (flag(0.4, 0) * DRAW.random(ROWS), "% of positive rows have a value that almost no"),
    "x3": (np.where(flag(0.3, 0), "card", ""), "% of positive rows have a value that almost no"),
    "x4": (flag(1, 0.15), "almost every positive row has it set"),
    "rating": (shifted(2), "and it is named like an outcome"),
    "has_purchased": (flag(0.04, 0), "and it is named like an outcome"),
    "play_time_ms": (shifted(1), "it is named like an outcome"),
    "isLike": (flag(0.02, 0.02) > 0, "it is named like an outcome"),
    "long_view": (flag(0.4, 0.3), "it is named like an outcome"),
    "Add To Cart": (flag(0.1, 0.02), "it is named like an outcome"),
    "next_scroll_percentage": (shifted(0), "it is named like an outcome"),
}
HONEST = {
    "strong": shifted(2.5),
    "user_like_count": shifted(2),
    "item_ctr_7d": shifted(2.5),
    "avg_watch_time": shifted(2),
    "predicted_click": shifted(2.5),
    "last_dwell_ms": shifted(1),
    "clicked_before": flag(0.6, 0.1),
    "likes": shifted(1),
    "rating": shifted(1),
    "has_purchased": flag(0.3, 0.1),
    "is_following": flag(0.3, 0.05),
    "in_cart": flag(0.2, 0.01),
    "in_stock": flag(1, 0.8),
    "logged_in": flag(1, 0.2),
    "ad_id": DRAW.integers(2000, size=ROWS),
}


@pytest.mark.parametrize("name", OUTCOMES)
def test_an_outcome_is_left_out_with_its_evidence(prepared, name):
    values, evidence = OUTCOMES[name]
    spec = prepared(LOG | {name: values}).encoder.spec
    assert [feature.name for feature in spec.features] == ["item_id"]
    assert evidence in spec.left_out[name]
    assert name in spec.names()


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_feature_stays_however_strong(prepared, name):
    assert name in prepared(LOG | {name: HONEST[name]}).encoder.fields


def test_allow_leak_keeps_one(prepared):
    log = LOG | {"dwell": shifted(1), "is_like": flag(0.1, 0)}
    data = prepared(log, features={"dwell": FeatureConfig(allow_leak=True)})
    assert (list(data.leaks), "dwell" in data.encoder.fields) == (["is_like"], True)


def test_what_describes_the_item_is_no_outcome(prepared):
    assert "read_time" in prepared(LOG | {"read_time": ITEMS * 1.5}).encoder.fields


@pytest.mark.parametrize("length_is_in", ["the log", "the table", "a table with ids such as 7.0"])
def test_two_columns_may_give_the_label_away_together(prepared, tmp_path, length_is_in):
    lengths = 1.2 ** np.arange(30)
    log = LOG | {"x": lengths[ITEMS] * (np.random.default_rng(1).random(ROWS) + LABEL) / 2}
    if length_is_in == "the log":
        data = prepared(log | {"length": lengths[ITEMS]})
    else:
        ids = range(30) if length_is_in == "the table" else [f"{item}.0" for item in range(30)]
        data = prepared(log, items=write_log(tmp_path / "i.csv", item_id=ids, length=lengths))
    assert data.leaks == {"x": "together with 'length' it has AUC 1.000"}
    assert "length" in data.encoder.fields


def test_a_leak_is_found_however_rare_the_positives_are(prepared, monkeypatch):
    monkeypatch.setattr(labelled_sample, "_MOST_OF_A_CLASS", 200)
    label = np.arange(8000) % 101 == 0
    assert list(prepared({"w": np.arange(8000) % 3, "x": label * 3, "label": label}).leaks) == ["x"]


def test_a_log_of_nothing_but_outcomes_is_refused(prepared):
    with pytest.raises(InputError, match=r"no column to learn from .*'x': alone it has AUC"):
        prepared({"x": LABEL * 3, "label": LABEL})


def test_other_versions_are_judged_without_the_outcomes(prepared):
    (batch,) = prepared(LOG | {"dwell": shifted(1)}).log.validation()
    assert "dwell" not in batch


def test_a_warm_start_cannot_continue_a_model_that_reads_an_outcome(prepared):
    log, allowed = LOG | {"dwell": shifted(1)}, {"dwell": FeatureConfig(allow_leak=True)}
    version = as_version(prepared(log, features=allowed))
    with pytest.raises(InputError, match=r"'dwell': .* train once without --warm-start"):
        prepared(log, previous=version)
    assert "dwell" in prepared(log, previous=version, features=allowed).encoder.fields
    spec = prepared(log, previous=as_version(prepared(log))).encoder.spec
    assert "gives the label away" in spec.left_out["dwell"]
