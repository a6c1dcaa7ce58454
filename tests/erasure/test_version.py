"""A version's copy, and every later version, has nothing of a forgotten user."""

import numpy as np
import polars as pl
import pytest
import torch
from torch import nn

from tests.support.erasure import APPS, GONE, OPTIONS, QUIET, forget
from tests.support.forgotten import files_with
from widerank import Ranker
from widerank.features.spec import FIRST_KNOWN, UNKNOWN, Side
from widerank.features.values import id_token
from widerank.repository.repository import Repository
from widerank_export import import_model, train
from widerank_export.release import run as training


def scores(ranker, user, items=APPS):
    context = {"user_id": user}
    if name := ranker.engine.version.signals and ranker.engine.version.encoder.spec.time:
        context[name] = ranker.engine.version.signals.end
    return {item.id: item.score for item in ranker.rank(context, items).items}


def all_bytes(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def their_weights(version, user):
    """The user's row in each table of embeddings, as bytes."""
    code = version.encoder.vocabularies["user_id"].code(user, id_token)
    with np.load(version.folder / "training.npz") as state:
        rows = {name: state[name][code] for name in state if "tables.user.weight" in name}
    assert code >= FIRST_KNOWN
    return code, rows


def check_copy(models, user, others):
    """Version 2 must be version 1 without the user."""
    old, new = (Repository(models).open(number) for number in (1, 2))
    code, rows = their_weights(old, user)
    before, after = all_bytes(old.folder), all_bytes(new.folder)
    vectors = [row.tobytes() for row in rows.values() if row.size > 1]
    assert vectors
    assert all(before.count(vector) > 1 and vector not in after for vector in vectors)
    with np.load(new.folder / "training.npz") as state:
        assert all(np.array_equal(state[name][code], state[name][UNKNOWN]) for name in rows)
    assert new.tables[Side.USER].ids.code(user, id_token) == UNKNOWN
    first, second = (Ranker.load(models, version=number) for number in (1, 2))
    assert scores(first, user) != scores(second, user) == scores(first, "never seen")
    assert all(scores(first, other) == scores(second, other) for other in others)
    return old, new


def test_the_copy_has_nothing_of_them_and_others_score_the_same(site):
    assert "signals/counters/owners.npy" in files_with(site / "1", GONE)
    said = forget(GONE, "--models", site)
    assert "version 2 is now live" in said
    assert f"widerank models prune {site} 1" in said
    assert [name for name in files_with(site, GONE) if not name.startswith("1/")] == []
    others = [
        user for user in Repository(site).open(1).tables[Side.USER].ids.tokens if user != GONE
    ]
    old, new = check_copy(site, GONE, others[:40])
    reports = [(version.folder / "report.html").read_text() for version in (old, new)]
    assert ["When user_id is" in report for report in reports] == [True, False]
    code, _ = their_weights(old, GONE)
    assert (theirs := old.crosses[0].keys >> 32 == code).any()
    assert np.array_equal(new.crosses[0].keys, old.crosses[0].keys[~theirs])
    for part in ("counters", "histories"):
        kept, left = (getattr(version.signals, part).table for version in (old, new))
        assert left.used < kept.used
    assert "2 is now" not in forget(GONE, "--models", site)
    assert Repository(site).versions() == [1, 2]


@pytest.mark.parametrize("start", ["the copy", "the original"])
def test_no_warm_start_on_the_old_log_brings_them_back(trained, site, tmp_path, start):
    forget(GONE, "--models", site)
    if start == "the original":
        Repository(site).reroute(lambda routing: routing.promoted(1))
    users = pl.read_csv(trained / "log.csv").select("user_id").unique()
    users.with_columns(note=pl.lit("x")).write_csv(tmp_path / "users.csv")
    options = OPTIONS | {"epochs": 1, "warm_start": True, "users": tmp_path / "users.csv"}
    version = train(trained / "log.csv", site, **options).version
    assert files_with(version.folder, GONE) == []
    assert len(version.tables[Side.USER].ids.tokens) == len(users) - 1
    assert len(version.encoder.vocabularies["user_id"].tokens) < len(users)


def test_a_user_who_is_forgotten_during_training_is_not_in_its_version(trained, site, monkeypatch):
    fit = training.fit

    def interrupted(*arguments):
        forget(GONE, "--models", site)
        return fit(*arguments)

    monkeypatch.setattr(training, "fit", interrupted)
    version = train(trained / "log.csv", site, **OPTIONS | {"epochs": 1}).version
    assert (version.number, files_with(version.folder, GONE)) == (3, [])


def test_a_version_of_format_1_and_the_user_of_its_reference(own_models):
    forget("u23", "--models", own_models)
    _, new = check_copy(own_models, "u23", ["u0", "u22", "u24", "u230", "u319"])
    assert "u23" not in [reference.context.get("user_id") for reference in new.manifest.references]
    assert all("installed" not in reference.context for reference in new.manifest.references)
    assert Ranker.load(own_models).engine.model.precision == "int8"


class Imported(nn.Module):
    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(8, 200), nn.Embedding(8, 200)

    def forward(self, user_id, item_id):
        return (self.users(user_id) * self.items(item_id)).mean(1).sigmoid()


class ByNumber(torch.nn.Module):
    def forward(self, user_id, item_id):
        return (user_id / 10 - item_id).sigmoid()


def test_an_imported_model_that_reads_the_id_as_a_number(tmp_path):
    rows = {"user_id": [*range(1, 8)] * 6, "item_id": [1, 2, 3] * 14}
    pl.DataFrame(rows).write_csv(tmp_path / "sample.csv")
    import_model(ByNumber(), tmp_path / "sample.csv", models := tmp_path / "models", console=QUIET)
    assert "warning" in forget(5, "--models", models)
    ranker = Ranker.load(models)
    assert [ranker.rank({"user_id": user}, [1]).unknown_user for user in (4, 5)] == [False, True]


@pytest.mark.parametrize("ids", ["indices", "a vocabulary"])
def test_an_imported_model(tmp_path, ids):
    """In the vocabulary, two users share a row. It stays for the one who is not forgotten."""
    names = [*range(1, 8)] if ids == "indices" else [*"abcd", GONE, "shares", "also shares"]
    indices = dict(zip(names, [1, 2, 3, 4, 5, 6, 6], strict=True))
    options = {} if ids == "indices" else {"vocabularies": {"user_id": indices}}
    rows = {"user_id": names * 6, "item_id": [1, 2, 3] * 14}
    pl.DataFrame(rows).write_csv(tmp_path / "sample.csv")
    torch.manual_seed(0)
    model, models = Imported(), tmp_path / "models"
    import_model(model, tmp_path / "sample.csv", models, console=QUIET, **options)
    assert "warning" not in forget(names[4], names[5], "--models", models)
    vector = model.users.weight[5].detach().numpy().tobytes()
    assert vector in all_bytes(models / "1")
    assert vector not in all_bytes(models / "2")
    old, new = (Ranker.load(models, version=number) for number in (1, 2))
    for name in names:
        expected = scores(old, "never seen" if name in names[4:6] else name, [1, 2, 3])
        assert scores(new, name, [1, 2, 3]) == expected
    if ids != "indices":
        again = import_model(model, tmp_path / "sample.csv", models, console=QUIET, **options)
        assert vector not in all_bytes(again.version.folder)
        assert files_with(again.version.folder, GONE) == []
