"""The server behind a real nginx on the same machine."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.nginx import nginx

BODY = {"candidates": ["app1"]}
TEXT = json.dumps(BODY).encode()
PRIVATE = [
    "POST /v1/explain",
    "POST /v1/feedback",
    "PUT /v1/items",
    "PUT /v1/users",
    "POST /console/example",
    "POST /console/versions",
]
KEPT_OPEN = 'proxy_http_version 1.1; proxy_set_header Connection "";'


@pytest.mark.parametrize(
    "directives",
    [
        "",
        "proxy_http_version 1.1;",
        KEPT_OPEN,
        KEPT_OPEN + "proxy_request_buffering off;",
        "proxy_set_header Host $host; proxy_set_header X-Forwarded-Proto $scheme;",
        'proxy_set_header Host $host; proxy_set_header Connection "upgrade";',
    ],
)
def test_without_a_key_the_clients_of_nginx_may_only_rank(server, directives):
    with nginx(f"location / {{ proxy_pass {server.url}; {directives} }}") as proxy:
        assert proxy.http.post("/v1/rank", json=BODY).status_code == 200
        for endpoint in PRIVATE:
            for content in (TEXT, iter([TEXT])):
                answer = proxy.http.request(*endpoint.split(), content=content)
                assert answer.status_code == 401, endpoint
            method, path = endpoint.split()
            curl = ["curl", "--silent", "--fail", "--noproxy", "*", "-X", method, proxy.url + path]
            assert subprocess.run(curl).returncode == 22, f"{endpoint} with no body"


def test_without_a_key_clients_on_this_machine_may_do_everything(server):
    url = f"{server.url}/v1/explain"
    curl = ["curl", "--silent", "--fail", "--noproxy", "*", url, "-d", TEXT]
    for options in ([], ["--http1.0"], ["--http2"], ["-H", "Transfer-Encoding: chunked"]):
        assert b"app1" in subprocess.check_output([*curl, *options])
    with build_opener(ProxyHandler({})).open(url, TEXT) as answer:
        assert answer.status == 200
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        connection.request("POST", "/v1/explain", TEXT)
        assert connection.getresponse().status == 200


def test_the_api_is_served_under_a_prefix_that_the_proxy_keeps(serve, models):
    server = serve(models, "--path-prefix", "team/ranker/")
    with nginx(f"location /team {{ proxy_pass {server.url}; }}") as proxy:
        assert proxy.http.post("/team/ranker/v1/rank", json=BODY).json()["scored"] == 1
        assert proxy.http.get("/team/ranker/v2/models/ranker").json()["name"] == "ranker"
        assert proxy.http.post("/team/ranker/v1/explain", json=BODY).status_code == 401
        page = proxy.http.get("/team/ranker", follow_redirects=True)
        assert (page.status_code, page.url.path) == (200, "/team/ranker/console")
    assert server.rank(["app1"])["scored"] == 1
