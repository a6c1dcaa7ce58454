import json

import pytest
from typer.testing import CliRunner

from tests.support.server import run, wait_for
from widerank.errors import InputError
from widerank.features.spec import Side
from widerank.store.connection import Connection
from widerank.store.shards import Lost, Shards
from widerank_export.commands.features import app


def features(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def stored(redis, side, key):
    record = Shards(Connection(redis.url), side).read([key])[0][key]
    return record and json.loads(record)


def test_files_are_read_as_training_reads_them(deployment, replicas, ranks_as, tmp_path):
    users, items = tmp_path / "users.jsonl", tmp_path / "items.csv"
    users.write_text('{"user_id": "u50", "age": 90, "installed": ["app3", "app4"]}\n')
    items.write_text("\ufeffItem ID;Price;category\napp10;999,5;\n007;0,25;games\n")
    wait_for(lambda: deployment.keys("widerank:schema"))
    result = run(
        "features", "load", "--redis-url", deployment.url, "--users", users, "--items", items
    )
    assert result.stdout == "Stored 1 users.\nStored 2 items.\n", result.stderr
    user = {"age": 90, "installed": ["app3", "app4"]}
    item = {"price": 999.5, "category": None}
    wait_for(lambda: ranks_as(replicas[0], "app10", item, "u50", user))
    assert replicas[0].rank(["007", 7])["unknown_ids"] == [7]

    features("clear", "--redis-url", deployment.url, "--users", "--items")
    wait_for(lambda: ranks_as(replicas[0], "app10", {}, "u50"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item_id,prize\na,1\n", "did you mean 'price'"),
        ("item_id,price\na,1\nb,free\n", "column 'price', row 2"),
        ("item_id,price\na,1\na,2\n", "rows 1 and 2"),
        ("item_id\na\n", "no features"),
        ("item_id,price\nAPP10,1\nAPP11,2\n", "'APP10' where version . has 'app10'"),
        ("item_id,category\napp10,Games\n", "'Games' where version . has 'games'"),
    ],
)
def test_a_bad_file_stores_nothing(own_redis, models, tmp_path, text, message):
    users, items = tmp_path / "users.csv", tmp_path / "items.csv"
    users.write_text("user_id,age\nu1,30\n")
    items.write_text(text)
    files = ("--users", users, "--items", items)
    with pytest.raises(InputError, match=message):
        features("load", "--redis-url", own_redis.url, "--models", models, *files)
    assert not own_redis.keys("*")


def test_new_ids_are_stored_as_requests_spell_them_with_a_note(own_redis, models, tmp_path):
    items = tmp_path / "items.csv"
    items.write_text("item_id,price,a,b\n901.0,1,x,x\n902.0,2,x,x\n")
    options = ("--models", models, "--items", items, "--ignore", "a,b")
    assert "only 0% of its ids" in features("load", "--redis-url", own_redis.url, *options)
    assert stored(own_redis, Side.ITEM, "901") == {"price": 1}


def test_clear_works_when_redis_is_full(deployment, replicas):
    ids = [f"full{n}" for n in range(1200)]
    Shards(Connection(deployment.url), Side.ITEM).write(dict.fromkeys(ids, b'{"price":1}'))
    wait_for(lambda: not replicas[0].rank(ids[::20])["unknown_ids"])
    try:
        for node in deployment.nodes:
            node.client.config_set("maxmemory", 1)
        features("clear", "--redis-url", deployment.url, "--users", "--items")
        assert not any(Shards(Connection(deployment.url), Side.ITEM).read(ids)[0].values())
        wait_for(lambda: replicas[0].rank(ids[::20])["unknown_ids"] == ids[::20])
    finally:
        for node in deployment.nodes:
            node.client.config_set("maxmemory", 0)


def test_restored_ends_the_marking_of_lost_users(own_redis):
    users = Shards(Connection(own_redis.url), Side.USER)
    users.mark(3, Lost.ANY)
    assert "no longer marked" in features("restored", "--redis-url", own_redis.url)
    assert {head.lost for head in users.heads()} == {Lost.NONE}
    assert "No loss" in features("restored", "--redis-url", own_redis.url)


def test_with_no_model_to_check_against_it_says_so(own_redis, tmp_path):
    users = tmp_path / "users.csv"
    users.write_text('id,age,installed,note\nu1,30,"[""a"", ""b""]",x\n')
    output = features("load", "--redis-url", own_redis.url, "--users", users, "--ignore", "Note")
    assert "not checked" in output
    assert stored(own_redis, Side.USER, "u1") == {"age": "30", "installed": ["a", "b"]}
