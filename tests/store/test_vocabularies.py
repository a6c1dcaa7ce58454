import numpy as np

from loadtest.benchmarks.fleet_versions import add_users, extra_user
from widerank import Ranker
from widerank.features import vocabulary
from widerank.features.spec import FIRST_KNOWN, Side
from widerank.features.values import id_token


def test_a_large_vocabulary_is_searched_in_its_files(own_models, ranker, monkeypatch):
    monkeypatch.setattr(vocabulary, "HELD_WHOLE", 1000)
    monkeypatch.setattr(vocabulary, "CACHED", 50)
    large = Ranker.load(own_models, add_users(own_models, 5000))
    ids = large.engine.version.tables[Side.USER].ids
    assert not ids.held
    for _ in range(2):
        assert (ids.codes(list(ids.tokens), id_token) == np.arange(FIRST_KNOWN, ids.size)).all()
    for user, twin in ((extra_user(7), ids.tokens[7]), ("stranger", "another")):
        expected = ranker.rank({"user_id": twin}, ["app1"]).items
        assert large.rank({"user_id": user}, ["app1"]).items == expected
