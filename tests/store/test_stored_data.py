"""Every release must open the Redis keys and the logs that earlier ones wrote, and score the same.

Release 0.1.0 wrote these while it served `stored/format-1` in fp32, with `--collect mood`.
`keys.json` is all that Redis held, after a flush that a worker repaired, writes, deletions and
`features load`. `answers.jsonl` has that server's answers, and `dataset.jsonl` is what its
`widerank dataset` made of the logs.
"""

import json
from base64 import b64decode
from pathlib import Path

import polars as pl
import pytest

from tests.support.server import run, wait_for
from widerank.errors import RequestError
from widerank.features.spec import Side
from widerank.repository.repository import Repository
from widerank.store.connection import Connection
from widerank.store.published_schema import published_schema
from widerank.store.shards import START, Shards

STORED = Path(__file__).parents[1] / "stored"
REDIS, LOGS = STORED / "redis-format-1", STORED / "logs-format-1"


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture
def keys(own_redis):
    """The stored keys, which are loaded into `own_redis`."""
    keys, client = json.loads((REDIS / "keys.json").read_bytes()), own_redis.nodes[0].client
    client.mset(keys["strings"])
    for key, fields in keys["hashes"].items():
        client.hset(key, mapping=fields)
    for key, fields in keys["base64_hashes"].items():
        client.hset(key, mapping={name: b64decode(chunk) for name, chunk in fields.items()})
    for key, entries in keys["streams"].items():
        for position, fields in entries.items():
            client.xadd(key, fields, position)
    return keys


def test_a_server_answers_from_stored_keys_as_it_did(keys, own_redis, models, serve):
    server = serve(models, "--redis-url", own_redis.url, "--precision", "fp32")

    for stored in lines(REDIS / "answers.jsonl"):
        answer = server.rank(**stored["request"])
        scores = {item["id"]: item["score"] for item in stored["items"]}
        assert {item["id"]: item["score"] for item in answer["items"]} == pytest.approx(
            scores, abs=1e-5
        )
        assert answer["unknown_ids"] == stored["unknown_ids"]
        assert answer["degraded"] == stored["degraded"]

    server.http.put("/v1/items", json=[{"id": "007"}]).raise_for_status()
    wait_for(lambda: server.rank(["007", 42])["unknown_ids"] == ["007"])
    assert not server.metric("widerank_store_losses_total")


@pytest.mark.parametrize("side", [Side.USER, Side.ITEM])
def test_every_stored_record_and_log_entry_is_found(keys, own_redis, side):
    shards = Shards(Connection(own_redis.url), side)
    for number in range(shards.count):
        fields = keys["hashes"][f"widerank:{{{side}s:{number}}}:values"]
        records = {key: text.encode() for key, text in fields.items() if key[0] != " "}
        assert shards.read(records)[0] == records
        stream = keys["streams"][f"widerank:{{{side}s:{number}}}:changes"]
        (page,) = shards.log(number, START)
        assert [entry.ids for entry in page] == [json.loads(e["ids"]) for e in stream.values()]


def test_the_stored_schema_checks_rows_as_it_did(keys, own_redis, models):
    schema = published_schema(Connection(own_redis.url))

    assert schema.specs == (Repository(models).open().manifest.spec,)
    assert schema.records(Side.USER, [{"id": "u1", "mood": "calm"}]) == {"u1": b'{"mood":"calm"}'}
    with pytest.raises(RequestError, match="price"):
        schema.records(Side.ITEM, [{"id": "app1", "price": "free"}])


def test_stored_logs_give_the_rows_and_scores_that_they_did(models, tmp_path):
    rows, rescored = tmp_path / "rows.jsonl", tmp_path / "rescored.csv"
    result = run("dataset", LOGS, "--out", rows, "--window", "1s", "--until", "2100-01-01")

    assert result.returncode == 0, result.stderr
    assert "damaged" not in result.stdout
    assert lines(rows) == lines(LOGS / "dataset.jsonl")

    result = run("score", models, rows, "--out", rescored, "--column", "again")
    assert result.returncode == 0, result.stderr
    logged = [row["score"] for row in lines(rows)]
    # The logged scores are fp32, and `score` uses the version's int8 graphs.
    assert pl.read_csv(rescored, infer_schema=False)["again"].cast(
        float
    ).to_list() == pytest.approx(logged, abs=5e-3)
