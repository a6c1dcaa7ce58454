"""Records that format 1 stored under `101.0`, or in decomposed Unicode."""

import json

import pytest

from tests.store.test_live_features import CHEAP, DEAR, OLD, YOUNG, put
from tests.support.server import wait_for
from widerank.features.spec import Side
from widerank.store.connection import Connection
from widerank.store.shards import Shards


@pytest.mark.parametrize(("stored", "key"), [("9101.0", 9101), ("cafe\u0301", "caf\u00e9")])
def test_they_match_until_they_are_replaced_or_deleted(deployment, replicas, ranks_as, stored, key):
    server = replicas[0]
    for side, values in ((Side.USER, YOUNG), (Side.ITEM, DEAR)):
        Shards(Connection(deployment.url), side).write({stored: json.dumps(values).encode()})
    for spelling in (stored, key):
        wait_for(lambda sent=spelling: ranks_as(server, sent, DEAR, sent, YOUNG))
    put(server, "users", [{"id": stored, **OLD}])
    put(server, "items", [{"id": stored, **CHEAP}])
    assert ranks_as(server, key, CHEAP, key, OLD)
    put(server, "users", [{"id": key}])
    put(server, "items", [{"id": key}])
    assert ranks_as(server, stored, {}, stored, {})


def test_a_candidate_may_be_a_whole_float(server):
    for candidates in ([101.0], [{"id": 101.0}]):
        assert server.rank(candidates)["items"][0]["id"] == 101
    assert server.http.post("/v1/rank", json={"candidates": [1.5]}).status_code == 422
