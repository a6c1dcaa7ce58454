import pytest

from tests.support.server import wait_for

CHEAP = {"category": "games", "price": 0}
DEAR = {"category": "unheard of", "price": 999}
YOUNG = {"age": 14, "installed": ["app1", "app2"], "country": None}
OLD = {"age": 90, "installed": "app3|app4"}


def put(server, what, rows):
    answer = server.http.put(f"/v1/{what}", json=rows)
    assert answer.status_code == 200, answer.text
    return answer.json()


def test_a_changed_item_is_ranked_anew_on_every_replica(replicas, ranks_as):
    first, second = replicas
    assert not ranks_as(second, "app1", DEAR)
    assert put(first, "items", [{"id": "app1", **DEAR}]) == {"stored": 1, "deleted": 0}
    assert ranks_as(first, "app1", DEAR)
    wait_for(lambda: ranks_as(second, "app1", DEAR))


def test_a_put_replaces_the_record_and_the_table_fills_the_rest(replicas, ranks_as):
    server = replicas[0]
    put(server, "items", [{"id": "app2", **DEAR}])
    put(server, "items", [{"id": "app2", "Price": "999"}])
    assert ranks_as(server, "app2", {"price": 999})
    assert not ranks_as(server, "app2", DEAR)
    assert put(server, "items", [{"id": "app2"}]) == {"stored": 0, "deleted": 1}
    assert ranks_as(server, "app2", {})


def test_a_new_user_is_known_while_they_have_a_record(replicas):
    server, context = replicas[0], {"user_id": "newcomer"}
    assert server.rank(["app1"], context=context)["unknown_user"]
    put(server, "users", [{"id": "newcomer", "age": 30}])
    assert "unknown_user" not in server.rank(["app1"], context=context)


def test_a_new_item_is_known_until_it_is_deleted(replicas, ranks_as):
    server, odd = replicas[0], "{new} \n☃"
    put(server, "items", [{"id": odd, **CHEAP}, {"id": 77, **DEAR}])
    assert server.rank([odd, "77", "077"])["unknown_ids"] == ["077"]
    put(server, "items", [{"id": odd}, {"id": "never stored"}, {"id": "next", **DEAR}])
    assert server.rank([odd, "never stored", "next"])["unknown_ids"] == [odd, "never stored"]
    assert ranks_as(server, odd, {})
    assert ranks_as(server, "next", DEAR)
    assert ranks_as(server, 77, DEAR)


def test_an_item_may_carry_a_feature_of_the_impression(replicas, ranks_as):
    put(replicas[0], "items", [{"id": "app4", "hour": 3, "mood": "collected only"}])
    assert ranks_as(replicas[0], "app4", {"hour": 3})


@pytest.mark.parametrize("user", ["u1", "a new user"])
def test_a_cached_user_follows_writes_on_another_replica(replicas, ranks_as, user):
    first, second = replicas
    for values in (YOUNG, OLD, {}):
        assert not ranks_as(second, "app30", {}, user, values)
        put(first, "users", [{"id": user, **values}])
        assert ranks_as(first, "app30", {}, user, values)
        wait_for(lambda values=values: ranks_as(second, "app30", {}, user, values))


def test_a_warm_user_takes_no_round_trip(replicas):
    server = replicas[0]
    put(server, "users", [{"id": "u2", **OLD}])

    def misses():
        return server.metric("widerank_store_lookups_total", kind="user", result="miss")

    before = misses()
    for _ in range(5):
        server.rank(["app30"], {"user_id": "u2"})
    assert misses() == before + 1
    assert server.metric("widerank_store_lookups_total", kind="user", result="hit") >= 4
    assert server.metric("widerank_store_round_trip_seconds_count", operation="read")


def test_the_request_beats_the_store(replicas, ranker):
    server = replicas[0]
    put(server, "users", [{"id": "u3", **OLD}])
    put(server, "items", [{"id": "app5", **DEAR}])
    answer = server.rank([{"id": "app5", "price": 0}], {"user_id": "u3", "age": 14})
    expected = ranker.rank(
        {"user_id": "u3", **OLD, "age": 14}, [{"id": "app5", **DEAR, "price": 0}]
    )
    assert answer["items"][0]["score"] == pytest.approx(expected.items[0].score, abs=1e-6)


def test_candidates_that_name_their_own_users_get_those_users_values(replicas, ranker):
    server = replicas[0]
    put(server, "users", [{"id": "u4", **OLD}, {"id": "u5", **YOUNG}])
    candidates = [{"id": "app30", "user_id": "u5"}, {"id": "app31", "user_id": "u99"}, "app32"]
    answer = server.rank(candidates, {"user_id": "u4"})
    users = {"app30": {"user_id": "u5", **YOUNG}, "app31": {"user_id": "u99"}}
    for item in answer["items"]:
        context = users.get(item["id"], {"user_id": "u4", **OLD})
        expected = ranker.rank(context, [item["id"]]).items[0].score
        assert item["score"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"id": "x", "prize": 1}, "row 1: 'prize' is not a known feature; did you mean 'price'?"),
        ({"id": "x", "price": "free"}, "row 1, price: expected a number"),
        ({"id": "x", "category": ["a", "b"]}, "row 1, category: expected one string"),
        ({"id": "x", "price": {"usd": 1}}, "row 1: ['price']"),
        ({"id": "x", "country": "fr"}, "row 1: 'country' describes users"),
        ({"id": "x", "PRICE": 1}, "row 1: 'PRICE' is also spelt 'price'"),
        ({"id": "x", "mood": ["x" * 60_000] * 5}, "row 1: its values take over 256 KiB"),
        ({"price": 1}, 'row 1: it has no "id"'),
        ({"id": " "}, 'row 1: it has no "id"'),
        ({"id": 1.5}, "row 1, id: "),
        ({"id": "x" * 1025}, "row 1, id: it is over 1,024 characters"),
        ({"id": "x", "price": [1]}, "row 1, price: expected a number"),
        ("app1", "row 1: Expected `object`"),
    ],
)
def test_a_bad_batch_is_refused_whole(replicas, row, message):
    server = replicas[0]
    answer = server.http.put("/v1/items", json=[{"id": "refused", "price": 1}, row])
    assert answer.status_code == 422
    assert message in answer.json()["error"]["message"]
    put(server, "items", [])
    assert server.rank(["refused"])["unknown_ids"] == ["refused"]


def test_a_large_batch_reaches_the_other_replica(replicas, ranks_as):
    ids = [f"bulk{n}" for n in range(9000)]
    put(replicas[0], "items", [{"id": key, **CHEAP} for key in ids])
    wait_for(lambda: not replicas[1].rank(ids, top_k=1)["unknown_ids"])
    assert ranks_as(replicas[1], ids[-1], CHEAP)
    put(replicas[0], "items", [{"id": key} for key in ids])
    wait_for(lambda: len(replicas[1].rank(ids, top_k=1)["unknown_ids"]) == len(ids))


def test_without_redis_a_write_says_what_it_needs(server):
    answer = server.http.put("/v1/users", json=[{"id": "u1", "age": 30}])
    assert answer.status_code == 422
    assert "--redis-url" in answer.json()["error"]["message"]
