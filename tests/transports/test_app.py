"""The app, as a program that builds on it would use it."""

import sys

from tests.support.server import Server

INSTRUMENTED = """
import sys
from widerank.cli import main
from widerank.transports.http import app

plain = app.create_app

def instrumented(*arguments):
    made = plain(*arguments)

    @made.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["seen"] = request.url.path
        return response

    return made

app.create_app = instrumented
main()
"""


def test_added_middleware_sees_rankings_and_their_errors(models, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.support.server.COMMAND", [sys.executable, "-c", INSTRUMENTED])
    server = Server(tmp_path, models)
    try:
        bodies = ({"candidates": ["app1"]}, {"candidates": 7})
        answers = [server.http.post("/v1/rank", json=body) for body in bodies]
    finally:
        server.stop()
    seen = [(answer.status_code, answer.headers["seen"]) for answer in answers]
    assert seen == [(200, "/v1/rank"), (422, "/v1/rank")]
