"""Named keys and their permissions, on a real server."""

import json

import pytest

from tests.support.server import Server, run, wait_for

BODY = {"context": {"user_id": "u17"}, "candidates": ["app1"]}
PERMISSIONS = ("rank", "feedback", "write", "inspect")
NEEDS = {
    "POST /v1/rank": "rank",
    "POST /v2/models/ranker/infer": "rank",
    "GET /v2/models/ranker": "rank",
    "POST /v1/feedback": "feedback",
    "PUT /v1/users": "write",
    "PUT /v1/items": "write",
    "PATCH /v1/users": "write",
    "PATCH /v1/items": "write",
    "POST /console/user": "inspect",
    "POST /console/feedback": "inspect",
    "POST /v1/explain": "inspect",
    "POST /console/example": "inspect",
    "POST /console/versions": "inspect",
}


def key_of(name):
    return f"secret-key-of-{name}"


def bearer(name):
    return {"Authorization": f"Bearer {key_of(name)}"}


def entry(name, permissions, *holders):
    keys = list(map(key_of, holders or [name]))
    return f"[{name}]\nkey = {json.dumps(keys)}\npermissions = {json.dumps(permissions)}\n"


@pytest.fixture(scope="module")
def keyed(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    entries = [entry(permission, [permission]) for permission in PERMISSIONS]
    (folder / "keys.toml").write_text("".join(entries) + entry("both", ["rank", "inspect"]))
    server = Server(folder, models, "--keys-file", folder / "keys.toml")
    yield server
    server.stop()


@pytest.mark.parametrize("held", PERMISSIONS)
def test_a_key_opens_only_what_its_permission_covers(keyed, held):
    for endpoint, needed in NEEDS.items():
        answer = keyed.http.request(*endpoint.split(), json=BODY, headers=bearer(held))
        assert answer.status_code != 401
        assert (answer.status_code == 403) == (held != needed), endpoint
    assert keyed.http.get("/v1/model", headers=bearer(held)).status_code == 200


def test_a_mistyped_path_is_not_taken_for_a_lack_of_permission(keyed, server):
    assert keyed.http.post("/v1/rank/", json=BODY, headers=bearer("rank")).status_code == 404
    assert keyed.http.post("/v1/rank/", json=BODY).status_code == 401
    assert keyed.http.get("/v1/explain", headers=bearer("rank")).status_code == 403
    assert keyed.http.put("/v1/users%0A", json=BODY, headers=bearer("inspect")).status_code == 404
    proxied = {"X-Forwarded-For": "192.0.2.1"}
    assert server.http.post("/rank", json=BODY, headers=proxied).status_code == 404


def test_a_missing_a_wrong_and_an_unfit_key_get_different_messages(keyed):
    def refusal(headers):
        answer = keyed.http.post("/v1/rank", json=BODY, headers=headers)
        return answer.status_code, answer.json()["error"]["message"].partition(";")[0]

    assert refusal({}) == (401, "the API key is missing")
    assert refusal({"Authorization": key_of("rank")}) == (401, "the API key is not a bearer token")
    assert refusal(bearer("nobody")) == (401, "the API key is wrong or has been revoked")
    assert refusal(bearer("write")) == (403, "the key 'write' does not have the permission 'rank'")


@pytest.mark.parametrize(
    "fields", [{"return": ["age"]}, {"score": "age"}, {"rules": [{"filter": "age > 9"}]}]
)
def test_reading_a_users_stored_features_in_a_ranking_needs_inspect(keyed, fields):
    def status(name, body):
        return keyed.http.post("/v1/rank", json=body, headers=bearer(name)).status_code

    assert (status("rank", BODY | fields), status("both", BODY | fields)) == (403, 200)
    assert status("rank", BODY | {"return": ["price"]}) == 200


def test_the_log_has_a_keys_name_and_never_the_key(keyed):
    for name in ("both", "write", "nobody"):
        keyed.http.post("/v1/rank", json=BODY, headers=bearer(name) | {"X-Request-ID": name})
    wait_for(lambda: any(line.get("request_id") == "nobody" for line in keyed.logs()))
    lines = keyed.logs()[-3:]
    assert [(line["status"], line.get("key")) for line in lines] == [
        (200, "both"),
        (403, "write"),
        (401, None),
    ]
    assert "secret-key" not in str(keyed.logs())
    assert "app1" not in keyed.http.get("/openapi.json").text


def test_a_key_is_rotated_in_a_mounted_secret_with_no_restart(serve, models, tmp_path):
    def mount(revision, text):
        """As the kubelet does it: the file is a link through `..data`, which is swapped."""
        (tmp_path / revision).mkdir()
        (tmp_path / revision / "keys.toml").write_text(text)
        (tmp_path / "..new").symlink_to(revision)
        (tmp_path / "..new").replace(tmp_path / "..data")

    def works(holder):
        return server.http.post("/v1/rank", json=BODY, headers=bearer(holder)).is_success

    mount("1", entry("shop", ["rank"], "old"))
    (tmp_path / "keys.toml").symlink_to("..data/keys.toml")
    server = serve(models, env={"WIDERANK_KEYS_FILE": str(tmp_path / "keys.toml")})
    assert (works("old"), works("new")) == (True, False)
    mount("2", entry("shop", ["rank"], "old", "new"))
    wait_for(lambda: works("new"))
    assert works("old")
    mount("3", entry("shop", ["rank"], "new"))
    wait_for(lambda: not works("old"))
    assert works("new")


def test_a_broken_file_revokes_in_every_worker_and_is_reported(serve, models, tmp_path):
    def status(holder):
        headers = bearer(holder) | {"Connection": "close"}
        return server.http.post("/v1/rank", json=BODY, headers=headers).status_code

    def both_logged(text):
        return len({line["pid"] for line in server.logs() if text in line["message"]}) == 2

    file, shop = tmp_path / "keys.toml", entry("shop", ["rank"])
    file.write_text(shop + entry("leaked", ["rank"]))
    server = serve(models, "--keys-file", file, "--workers", 2)
    wait_for(lambda: both_logged("serving version 1"))
    assert status("leaked") == 200

    file.write_text(shop + "[leaked\n")

    wait_for(lambda: both_logged("cannot load the new API keys"))
    assert {(status("shop"), status("leaked")) for _ in range(10)} == {(200, 401)}
    wait_for(lambda: server.metric("widerank_broken_files", file="API keys") == 1)
    ready = server.http.get("/health/ready").raise_for_status()
    assert ready.json() == {"status": "degraded", "broken_files": ["API keys"]}

    file.write_text(shop)

    wait_for(lambda: server.metric("widerank_broken_files", file="API keys") == 0)
    assert server.http.get("/health/ready").json() == {"status": "ready"}


def test_a_server_does_not_start_without_its_keys(models, tmp_path):
    result = run("serve", models, "--port", 0, "--workers", 2, "--keys-file", tmp_path / "absent")
    assert result.returncode == 1
    assert result.stderr.startswith(f"error: cannot read {tmp_path / 'absent'} for the API keys")
