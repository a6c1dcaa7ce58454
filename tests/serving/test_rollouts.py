import json
import shutil
import threading

import msgspec
import pytest
from msgspec.structs import replace

from loadtest.benchmarks.fleet_versions import add_variant
from tests.support.server import Server, wait_for
from widerank import Ranker
from widerank.repository.manifest import read_manifest, seal
from widerank.repository.repository import Repository
from widerank.repository.routing import Canary, Routing

CONTEXT = {"user_id": "u1", "installed": [f"app{n}" for n in range(8)]}
CANDIDATES = [f"app{n}" for n in range(40)]


class Fleet:
    def __init__(self, folder, models):
        self.repository = Repository(shutil.copytree(models, folder / "models"))
        self.server = Server(folder, self.repository.root)

    def add(self, shift=0.0):
        number = add_variant(self.repository.root, shift)
        return number, self.repository.folder(number)

    def route(self, live=1, **others):
        return self.repository.reroute(lambda _: Routing(live, **others))

    def serve(self, live=1, **others):
        """Route, and wait until the server has followed."""
        wanted = json.loads(msgspec.json.encode(self.route(live, **others)))
        wait_for(lambda: (model := self.model())["routing"] == wanted and not model["refused"])

    def model(self):
        return self.server.http.get("/v1/model").json()


@pytest.fixture(scope="module")
def running(tmp_path_factory, models):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"), models)
    yield fleet
    fleet.server.stop()


@pytest.fixture
def fleet(running):
    running.serve(1)
    return running


def scores(models, version):
    ranking = Ranker.load(models, version).rank(CONTEXT, CANDIDATES)
    return {item.id: item.score for item in ranking.items}


def test_every_answer_during_swaps_is_wholly_one_versions(fleet):
    numbers = [fleet.add(shift)[0] for shift in (0.5, 1.0)]
    answers, failures, stop = [], [], threading.Event()

    def ask():
        try:
            while not stop.wait(0.002):
                answers.append(fleet.server.rank(CANDIDATES, CONTEXT))
        except Exception as error:
            failures.append(error)

    asking = threading.Thread(target=ask)
    asking.start()
    try:
        for number in (*numbers, 1):
            fleet.serve(number)
            wait_for(lambda n=number: failures or (answers and answers[-1]["version"] == n))
    finally:
        stop.set()
        asking.join()
    assert not failures
    truth = {number: scores(fleet.repository.root, number) for number in (1, *numbers)}
    assert truth[1] != pytest.approx(truth[numbers[0]], abs=1e-3)
    for answer in answers:
        given = {item["id"]: item["score"] for item in answer["items"]}
        assert given == pytest.approx(truth[answer["version"]], abs=1e-6)
    assert fleet.server.metric("widerank_model_info") == 1


def flip_a_byte(folder):
    path = folder / "tables/item/codes.npy"
    path.write_bytes(path.read_bytes()[:-1] + b"\x7f")


def raise_the_format(folder):
    seal(folder, replace(read_manifest(folder), format=99))


def reseal_other_weights(folder):
    shutil.copy(folder.parent / "1/crosses/0/weights.npy", folder / "crosses/0")
    seal(folder, read_manifest(folder))


def reseal_a_broken_graph(folder):
    (folder / "graphs/first-pass.pair.onnx").write_bytes(b"no graph")
    seal(folder, read_manifest(folder))


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (flip_a_byte, "checksum"),
        (raise_the_format, "upgrade widerank"),
        (reseal_other_weights, "reference logits"),
        (reseal_a_broken_graph, "cannot be loaded"),
    ],
)
def test_a_bad_version_is_refused_and_the_old_one_serves(fleet, damage, reason):
    number, folder = fleet.add(2.0)
    damage(folder)
    fleet.route(number)
    (refusal,) = wait_for(lambda: fleet.model()["refused"])
    assert refusal["version"] == number
    assert reason in refusal["reason"]
    assert fleet.server.rank(CANDIDATES)["version"] == 1
    assert fleet.server.metric("widerank_rollout_refusals") == 1
    assert "has it open" in fleet.repository.remove(1)
    wait_for(lambda: any(refusal["reason"] in line["message"] for line in fleet.server.logs()))


def test_a_half_copied_version_is_served_once_it_is_whole(fleet, tmp_path):
    number, folder = fleet.add()
    shutil.move(folder / "tables", tmp_path)
    fleet.route(number)
    assert "is missing" in wait_for(lambda: fleet.model()["refused"])[0]["reason"]
    shutil.move(tmp_path / "tables", folder)
    wait_for(lambda: fleet.server.rank([])["version"] == number)


def test_an_unreadable_routing_file_changes_nothing(fleet):
    path = fleet.repository.root / "routing.json"
    whole = path.read_bytes()
    path.write_bytes(whole[:5])
    assert wait_for(lambda: fleet.model()["refused"])[0]["version"] is None
    assert fleet.server.rank(CANDIDATES)["version"] == 1
    path.write_bytes(whole)


def test_a_version_replaced_under_the_server_is_reported(fleet):
    number, folder = fleet.add()
    fleet.serve(number)
    seal(folder, replace(read_manifest(folder), created="2030-01-01T00:00:00Z"))
    assert "restart the server" in wait_for(lambda: fleet.model()["refused"])[0]["reason"]
    assert fleet.server.rank(CANDIDATES)["version"] == number


def test_a_retired_version_is_let_go(fleet):
    number, _ = fleet.add()
    fleet.serve(number)
    fleet.server.rank(CANDIDATES, CONTEXT)
    fleet.serve(1)
    wait_for(lambda: fleet.repository.remove(number) is None)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_series_of_long_retired_versions_go(own_models, serve, workers):
    server, repository = serve(own_models, "--workers", workers), Repository(own_models)
    for number in [1, *(add_variant(own_models, 0) for _ in range(6))]:
        repository.reroute(lambda _, number=number: Routing(number))
        wait_for(lambda n=number: server.metric("widerank_model_info", version=str(n)) == workers)
    wait_for(lambda: 'version="1"' not in server.http.get("/metrics").text)
    assert 'version="2"' in server.http.get("/metrics").text


def test_accepted_names_follow_the_repository(fleet):
    def status():
        body = {"context": {"weather": "rain"}, "candidates": ["app1"]}
        return fleet.server.http.post("/v1/rank", json=body).status_code

    assert status() == 422
    _, folder = fleet.add()
    manifest = read_manifest(folder)
    seal(folder, replace(manifest, spec=replace(manifest.spec, left_out={"weather": "ignored"})))
    wait_for(lambda: status() == 200)
    shutil.rmtree(folder)  # Pruning would keep its names.
    wait_for(lambda: status() == 422)


def test_a_canary_takes_its_users_and_no_others(fleet):
    canary = Canary(fleet.add()[0], 0.3)
    fleet.serve(canary=canary)
    users = [f"u{n}" for n in range(60)]
    versions = [fleet.server.rank(["app1"], {"User ID": user})["version"] for user in users]
    assert versions == [canary.version if canary.takes(user) else 1 for user in users]
    assert fleet.server.rank(["app1"])["version"] == 1
    counted = fleet.server.metric("widerank_requests_total", version=str(canary.version))
    assert 0 < counted == versions.count(canary.version)


@pytest.mark.parametrize("shift", [0.0, 3.0])
def test_a_shadow_answers_nobody_and_exports_its_agreement(fleet, shift):
    number, _ = fleet.add(shift)
    fleet.serve(shadow=number)

    def metric(name):
        return fleet.server.metric(f"widerank_shadow_{name}", version=str(number))

    def compared():
        assert fleet.server.rank(CANDIDATES, CONTEXT)["version"] == 1
        return metric("score_difference_count")

    wait_for(compared)
    live, shadow = (scores(fleet.repository.root, each) for each in (1, number))
    overlap = len(set(list(live)[:10]) & set(list(shadow)[:10])) / 10
    difference = sum(abs(live[each] - shadow[each]) for each in live) / len(live)
    for name, expected in (("agreement", overlap), ("score_difference", difference)):
        wait_for(
            lambda name=name, expected=expected: (
                metric(f"{name}_sum") / metric(f"{name}_count") == pytest.approx(expected, abs=1e-6)
            )
        )


def test_workers_start_on_the_last_good_version_and_all_follow(own_models, serve):
    repository = Repository(own_models)
    bad, good = add_variant(own_models, 0), add_variant(own_models, 0)
    flip_a_byte(repository.folder(bad))
    repository.reroute(lambda routing: routing.promoted(bad))
    server = serve(own_models, "--workers", 2)
    model = server.http.get("/v1/model").json()
    assert (model["version"], model["refused"][0]["version"]) == (1, bad)
    wait_for(lambda: server.metric("widerank_model_info", version="1") == 2)
    repository.reroute(lambda routing: routing.promoted(good))
    wait_for(lambda: server.metric("widerank_model_info", version=str(good)) == 2)
    wait_for(lambda: repository.remove(1) is None)
