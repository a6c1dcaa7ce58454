"""The HTTP port over TLS."""

import json
import socket
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from tests.support.server import Server, wait_for
from tests.support.sockets import BODY, Client, head, request
from widerank.errors import InputError
from widerank.serving.settings import Settings
from widerank.serving.tls import watch_certificate


def issue(folder):
    """Write a new authority's `cert.pem` and `key.pem`, and give a context that trusts only it."""
    authority, trust = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    issued = authority.create_child_ca().issue_cert("127.0.0.1", "localhost")
    (folder / "cert.pem").write_bytes(b"".join(pem.bytes() for pem in issued.cert_chain_pems))
    issued.private_key_pem.write_to_path(folder / "key.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.configure_trust(trust)
    return trust


def start(folder, models, *options):
    trust = issue(folder)
    files = ("--tls-cert", folder / "cert.pem", "--tls-key", folder / "key.pem")
    return Server(folder, models, *files, *options, trust=trust), trust


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="module")
def secure(models, folder):
    server, trust = start(folder, models, "--read-timeout-s", 2)
    yield server, trust
    assert not [line for line in server.logs() if line["level"] == "error"]
    server.stop()


def test_curl_ranks_over_tls(secure, folder):
    url = f"https://localhost:{secure[0].port}/v1/rank"
    curl = ["curl", "--silent", "--ipv4", "--noproxy", "*", "--cacert", folder / "ca.pem", url]
    assert json.loads(subprocess.check_output([*curl, "-d", BODY]))["scored"] == 2


def test_large_pipelined_and_refused_requests_are_answered(secure):
    server, trust = secure
    large = json.dumps({"candidates": ["app1"] * 10_000}).encode() + b" " * (2 << 20)
    with Client(server.port, trust) as client:
        client.send(request(large) + request() + request(large, b"connection: close\r\n"))
        assert [len(client.answer()[1]["items"]) for _ in range(3)] == [10_000, 2, 10_000]
    for message, status in ((b"hello\r\n\r\n", 400), (head(1 << 30), 413), (head(10), 408)):
        with Client(server.port, trust) as client:
            assert client.ask(message)[0] == status


def test_plain_http_and_a_silent_client_are_dropped(secure):
    server, _ = secure
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as silent:
        with pytest.raises(httpx.TransportError):
            httpx.get(f"http://127.0.0.1:{server.port}/health/live", trust_env=False)
        with suppress(ConnectionResetError):
            assert silent.recv(1) == b""
    assert server.rank(["app1"])["scored"] == 1


def test_workers_take_a_renewed_certificate_and_idle_clients_do_not_delay_shutdown(
    models, tmp_path
):
    server, old = start(tmp_path, models, "--workers", 2, "--read-timeout-s", 600)

    def both_logged(text):
        return len({line["pid"] for line in server.logs() if text in line["message"]}) == 2

    try:
        wait_for(lambda: len(server.workers()) == 2)
        with Client(server.port, old) as lasting:
            (tmp_path / "key.pem").write_text("half written")
            wait_for(lambda: both_logged("cannot load the new TLS certificate"))
            with Client(server.port, old) as client:
                assert client.ask(request())[0] == 200
            new = issue(tmp_path)
            wait_for(lambda: both_logged("loaded the new TLS certificate"))
            for _ in range(10):
                with Client(server.port, new) as client:
                    assert client.ask(request())[0] == 200
            assert lasting.ask(request())[0] == 200
            assert server.stop() == 0
    finally:
        server.stop()


@pytest.mark.parametrize(
    ("cert", "key", "message"),
    [
        ("cert.pem", None, "needs both --tls-cert and --tls-key"),
        ("absent.pem", "key.pem", "cannot read .*absent.pem"),
        ("key.pem", "cert.pem", "--tls-cert .*key.pem has no PEM certificate"),
        ("cert.pem", "ca.pem", "--tls-key .*ca.pem has no PEM private key"),
        ("ca.pem", "key.pem", "cannot be used together .key values mismatch"),
        ("cut.pem", "key.pem", "one of them is damaged"),
        ("cert.pem", "locked.pem", "locked.pem is encrypted"),
    ],
)
def test_files_that_cannot_be_used_are_explained(tmp_path, cert, key, message):
    issue(tmp_path)
    (tmp_path / "cut.pem").write_bytes((tmp_path / "cert.pem").read_bytes()[:200])
    locked = serialization.load_pem_private_key((tmp_path / "key.pem").read_bytes(), None)
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8)
    encryption = serialization.BestAvailableEncryption(b"password")
    (tmp_path / "locked.pem").write_bytes(locked.private_bytes(*form, encryption))
    settings = Settings(models="models", tls_cert=tmp_path / cert, tls_key=key and tmp_path / key)
    with pytest.raises(InputError, match=message):
        watch_certificate(settings)
