"""Plays the visitors of the demo's store, who take to a new app, and prints its place in a list.

`widerank demo` runs this beside its server. It uses nothing but the HTTP API.
"""

import json
import os
import random
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from typing import Any

NEW_APP = "new-hit"

_USERS = [f"u{number}" for number in range(1000)]
_OTHER_APPS = [f"app{number}" for number in range(200, 219)]
_USUAL_RATE, _HIT_RATE = 0.2, 0.85
_VISITS = 15  # In each second.
_SECONDS = 6
_START_SECONDS = 120


def play(port: int, created: str) -> None:
    """`created` is the demo version's. Another server that has the port is sent no feedback."""
    if _wait_for_model(port).get("created") != created:
        return
    draw, clicks = random.Random(0), 0
    print(f"\nVisitors now take to `{NEW_APP}`, an app that the model has never seen:")
    for second in range(_SECONDS + 1):
        request = {
            "context": {"user_id": "u17", "device": "phone"},
            "candidates": [{"id": NEW_APP, "category": "tools", "price": 4.99}, *_OTHER_APPS],
            "budget_ms": 1000,
        }
        ranked = [item["id"] for item in _call(port, "/v1/rank", request)["items"]]
        place = f"place {ranked.index(NEW_APP) + 1} of {len(ranked)}"
        print(f"  after {second} s and {clicks} clicks: {place}", flush=True)
        if second < _SECONDS:
            events = [event for _ in range(_VISITS) for event in _visit(draw)]
            clicks += sum(event["id"] == NEW_APP and event["event"] == "click" for event in events)
            _call(port, "/v1/feedback", events)
            time.sleep(1)
    print("Nothing was retrained. They only sent `shown` and `click` to /v1/feedback.")
    print(f"See it under Trending at http://127.0.0.1:{port}/console. Ctrl+C stops the server.\n")


def _visit(draw: random.Random) -> list[dict[str, str]]:
    user, events = draw.choice(_USERS), []
    for app in (NEW_APP, *_OTHER_APPS):
        events.append({"user": user, "id": app, "event": "shown"})
        if draw.random() < (_HIT_RATE if app == NEW_APP else _USUAL_RATE):
            events.append({"user": user, "id": app, "event": "click"})
    return events


def _wait_for_model(port: int) -> Any:
    """Gives up when the server, which is this process's parent, has ended."""
    parent, deadline = os.getppid(), time.monotonic() + _START_SECONDS
    while os.getppid() == parent and time.monotonic() < deadline:
        with suppress(OSError):
            return _call(port, "/v1/model")
        time.sleep(0.2)
    return {}


def _call(port: int, path: str, body: object = None) -> Any:
    key = os.environ.get("WIDERANK_API_KEY", "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        text = json.dumps(body) if body else None
        connection.request("POST" if body else "GET", path, text, headers)
        response = connection.getresponse()
        if response.status != 200:
            raise ConnectionError(response.reason)
        return json.load(response)
    finally:
        connection.close()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, OSError):  # The server was stopped.
        play(int(sys.argv[1]), sys.argv[2])
