import itertools
import shutil
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from typer.testing import CliRunner

from loadtest.benchmarks.fleet_versions import add_variant
from tests.support.server import Server, wait_for
from widerank.commands import wait
from widerank.commands.models import app
from widerank.errors import InputError
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing

KEY = "k" * 20


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="module")
def fleet(models, tmp_path_factory):
    """Two workers serve `home`, with another model beside it. Another server has a copy of it."""
    folder = tmp_path_factory.mktemp("wait")
    home = shutil.copytree(models, folder / "home")
    add_variant(home, 1)
    copy = shutil.copytree(home, folder / "copy")
    arguments = f"other={models}", f"home={home}", "--workers", 2
    first = Server(tmp_path_factory.mktemp("first"), *arguments)
    second = Server(tmp_path_factory.mktemp("second"), copy, env={"WIDERANK_API_KEY": KEY})
    wait_for(lambda: len(first.workers()) == 2)
    yield home, first, copy, second
    first.stop()
    second.stop()


def switches(server, message):
    return sum(line["message"].endswith(message) for line in server.logs())


def test_a_command_ends_when_every_worker_has_switched(fleet, tmp_path):
    home, server, _, _ = fleet
    (tmp_path / "policy.toml").write_text('rules = [{filter = "price < 5"}]')
    steps = [
        (("canary", home, 2), "version 1 as live, version 2 as canary"),
        (("promote", home), "serving version 2 as live"),
        (("policy", home, tmp_path / "policy.toml"), "version 2 as live, policy 1"),
        (("rollback", home), "version 1 as live, policy 1"),
        (("shadow", home, 2), "version 2 as shadow, policy 1"),
    ]
    for arguments, message in steps:
        result = command(*arguments, "--wait", f"http://localhost:{server.port}")
        assert (result.exit_code, result.stdout.splitlines()[-1]) == (0, "The server has taken it.")
        for _ in range(6):
            routing = server.http.get("/v1/model?model=home", headers={"Connection": "close"})
            assert routing.json()["version"] == Repository(home).live()
        wait_for(lambda: switches(server, message) == 2)  # noqa: B023


def test_a_server_that_refuses_is_named_with_its_reason(fleet, monkeypatch):
    home, first, copy, second = fleet
    (copy / "2/tables/item/codes.npy").write_bytes(b"half")
    for root in (home, copy):
        Repository(root).reroute(lambda _: Routing(2))
    arguments = "promote", home, 2, "--wait", f"{first.url},{second.url}"
    result = command(*arguments)
    assert result.exit_code == wait.NOT_TAKEN
    assert f"127.0.0.1:{second.port} refused it: its log says why" in result.stderr
    assert "1 of 2 took the change" in result.stderr
    monkeypatch.setenv("WIDERANK_API_KEY", KEY)
    assert "codes.npy does not match its checksum" in command(*arguments).stderr
    # The refusal of one routing is not held against the next.
    assert command("promote", copy, 1, "--wait", second.url).exit_code == 0


def test_the_time_limit_names_servers_that_are_down_or_serve_another_repository(own_models, server):
    add_variant(own_models, 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        down = f"127.0.0.1:{closed.getsockname()[1]}"
        urls = f"{server.url},http://{down}"
        result = command("promote", own_models, "--wait", urls, "--wait-s", 0.3)
    assert result.exit_code == wait.NOT_TAKEN
    assert f"{down} has not taken it in 0.3 s: it cannot be asked" in result.stderr
    assert f"{server.port} has not taken it in 0.3 s: it is still loading, or" in result.stderr
    assert Repository(own_models).live() == 2


def test_every_address_of_a_name_is_asked(own_models, server, monkeypatch):
    lookup = socket.getaddrinfo

    def replicas(host, *others, **options):
        hosts = ["127.0.0.1", "127.0.0.2"] if host == "replicas" else [host]
        return [entry for name in hosts for entry in lookup(name, *others, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", replicas)
    url = f"http://replicas:{server.port}"
    result = command("promote", own_models, 1, "--wait", url, "--wait-s", 0)
    assert f"replicas:{server.port} at 127.0.0.2 has not taken it" in result.stderr
    assert "1 of 2 took the change" in result.stderr


@pytest.mark.parametrize("url", ["localhost:8000", "http://", "http://a:b@localhost", "http://a:x"])
def test_a_mistyped_url_changes_nothing(own_models, url):
    add_variant(own_models, 1)
    with pytest.raises(InputError, match="--wait takes"):
        command("promote", own_models, "--wait", url)
    assert Repository(own_models).live() == 1


def test_every_server_behind_a_load_balancer_must_take_it(fleet):
    home, first, copy, second = fleet
    for root in (home, copy):
        Repository(root).reroute(lambda _: Routing(1))
    assert command("canary", home, 2, "--wait", first.url).exit_code == 0
    with load_balancer(first, first, second) as url:  # The second has no canary in its copy.
        result = command("canary", home, 2, "--wait", url, "--wait-s", 0)
        assert result.exit_code == wait.NOT_TAKEN
        assert "a server behind 127.0.0.1" in result.stderr
        Repository(home).reroute(lambda _: Routing(1))
        assert "All 2 servers have" in command("promote", home, 1, "--wait", url).stdout


@contextmanager
def load_balancer(*servers):
    """Sends each request to the next server."""
    turns = itertools.cycle(servers)

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = next(turns).http.get(self.path)
            self.send_response(answer.status_code)
            self.send_header("X-Server-Id", answer.headers.get("X-Server-Id", ""))
            self.end_headers()
            self.wfile.write(answer.content)

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()
