"""`widerank forget`, against running servers, their logs and Redis."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.erasure import APPS, GONE, forget
from tests.support.forgotten import files_with, keys_with
from tests.support.journal import answer, records, write
from tests.support.redis_servers import Deployment
from tests.support.server import run, wait_for
from widerank.errors import InputError
from widerank.repository.repository import Repository


def test_a_wrong_redis_prefix_changes_nothing(own_models, tmp_path, request):
    request.addfinalizer((redis := Deployment(tmp_path / "redis")).kill)
    assert "held nothing" in forget("u1", "--redis-url", redis.url, "--redis-prefix", "shop:eu")
    with pytest.raises(InputError, match="under the prefix 'widerank', but has under 'shop:eu'"):
        forget("u5", "--redis-url", redis.url, "--models", own_models)
    assert not redis.keys("widerank:*")
    assert not Repository(own_models).forgotten()


def test_a_log_that_cannot_be_searched_fails_the_run_after_the_rest_is_erased(tmp_path):
    write(tmp_path, [answer("r", 10, [7], user=GONE)])
    (tmp_path / "impressions-b.jsonl.zst").write_bytes(b"compressed")
    with pytest.raises(InputError, match=r"1 log file could not be searched, such as .*\.zst"):
        forget(GONE, "--log-dir", tmp_path)
    assert records(tmp_path, "impressions") == []


@pytest.mark.parametrize("with_redis", [True, False], ids=["Redis", "no Redis"])
def test_a_running_server_keeps_no_byte_and_loses_no_line(
    site, tmp_path, serve, request, with_redis
):
    logs, places = tmp_path / "logs", ["--log-dir", tmp_path / "logs"]
    if with_redis:
        request.addfinalizer((redis := Deployment(tmp_path / "redis")).kill)
        places += ["--redis-url", redis.url, "--redis-prefix", "shop"]
    server, now, done = serve(site, *places), int(time.time()), Event()

    def visit(user):
        if with_redis:
            server.http.put("/v1/users", json=[{"id": user, "age": 77}]).raise_for_status()
        request_id = server.rank(APPS, {"user_id": user})["request_id"]
        shown = [{"id": app, "event": "shown", "user": user} for app in APPS[:3]]
        sent = [*shown, {"id": APPS[0], "user": user}, {"id": APPS[1]}]
        events = [event | {"request_id": request_id, "time": now} for event in sent]
        server.http.post("/v1/feedback", json=events).raise_for_status()
        return request_id

    def served(user):
        answer = server.rank(APPS, {"user_id": user, "timestamp": now})
        return {item["id"]: item["score"] for item in answer["items"]}

    def other_traffic():
        sent = []
        while not done.wait(0.02):
            sent.append(server.rank(APPS, {"user_id": "u2"})["request_id"])
            feedback = {"request_id": sent[-1], "id": APPS[0]}
            server.http.post("/v1/feedback", json=feedback).raise_for_status()
        return sent

    def counted():
        return server.http.get("/v1/model").json()["signals"]["events"]

    theirs = [visit(GONE), visit(f" {GONE}")]
    visit("u1")
    wait_for(lambda: counted() == 12 and len(records(logs, "impressions")) == 3)
    assert len(files_with(logs, GONE)) == 3 - with_redis
    assert not with_redis or len(keys_with(redis, GONE)) >= 3
    before = served("u1")
    assert served(GONE) != served("never seen")

    with ThreadPoolExecutor(1) as pool:
        traffic = pool.submit(other_traffic)
        result = run("forget", GONE, "--models", site, *places)
        done.set()
    assert result.returncode == 0, result.stderr
    assert GONE not in result.stdout + result.stderr
    wait_for(lambda: server.rank(APPS)["version"] == 2 and counted() == 12)
    assert served("u1") == pytest.approx(before, abs=1e-6)
    visit(GONE)
    assert served(GONE) == served("never seen")
    last = visit("u3")
    wait_for(lambda: counted() == 16)
    wait_for(lambda: last in {line["request_id"] for line in records(logs, "impressions")})

    assert files_with(logs, GONE) == files_with(site / "2", GONE) == []
    assert GONE not in json.dumps(server.logs())
    for stream in ("impressions", "feedback"):
        logged = {line["request_id"] for line in records(logs, stream)}
        assert logged.issuperset(traffic.result())
        assert logged.isdisjoint(theirs)
    if with_redis:
        assert keys_with(redis, GONE) == []
        redis.flush()
        wait_for(lambda: keys_with(redis, "u1") and redis.keys("shop:forgotten"))
        assert keys_with(redis, GONE) == []
    Repository(site).reroute(lambda routing: routing.promoted(1))
    wait_for(lambda: any("1 is live, and holds users" in x["message"] for x in server.logs()))


def test_a_server_that_shares_events_in_memory_forgets_them_too(site, serve):
    server, now = serve(site), int(time.time())

    def signals():
        return server.http.get("/v1/model").json()["signals"]["events"]

    def served(user):
        return server.rank(APPS, {"user_id": user, "timestamp": now})["items"]

    events = [{"user": "only-live", "id": app, "event": "shown"} for app in APPS]
    server.http.post("/v1/feedback", json=events).raise_for_status()
    wait_for(lambda: signals() == len(APPS) and served("only-live") != served("never seen"))
    assert "no version holds them" in forget("only-live", "--models", site)
    wait_for(lambda: served("only-live") == served("never seen"))


def test_a_mistyped_place_changes_nothing(own_models, tmp_path):
    with pytest.raises(InputError, match="not a folder"):
        forget("u1", "--models", own_models, "--log-dir", tmp_path / "lgos")
    assert not (own_models / "forgotten.json").exists()
