import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from widerank import Ranker
from widerank.errors import RepositoryError, RequestError, WiderankError
from widerank.features.spec import Side
from widerank.features.values import id_token
from widerank.ranking.engine import EngineOptions
from widerank.ranking.heads import probabilities
from widerank.repository.manifest import read_manifest, seal
from widerank.repository.repository import Repository
from widerank.runtime.cores import usable_cores
from widerank.scheduling.warmup import WarmEngine

APPS = [f"app{number}" for number in range(40)]
CONTEXT = {"user_id": "u17", "device": "phone", "hour": 20}


def scores(ranker, candidates, context=CONTEXT):
    return {item.id: item.score for item in ranker.rank(context, candidates).items}


def record(ranker, side, known_id):
    table = ranker.engine.version.tables[side]
    return table.record(table.ids.code(known_id, id_token))


def test_items_come_best_first(ranker):
    ranking = ranker.rank(CONTEXT, APPS)
    ordered = [item.score for item in ranking.items]
    assert ordered == sorted(ordered, reverse=True)
    assert 0 < ordered[-1] < ordered[0] < 1
    assert (ranking.version, ranking.scored, ranking.degraded) == (1, 40, [])
    assert ranker.rank(CONTEXT, APPS, top_k=3).items == ranking.items[:3]


def test_ties_keep_the_order_sent_and_ids_come_back_as_sent(ranker):
    unknown = [f"new{n}" for n in range(50)] + [42, "42", "042", 2**80, 42]
    ranking = ranker.rank(CONTEXT, unknown)
    assert [item.id for item in ranking.items] == unknown
    assert ranking.unknown_ids == unknown[:-1]


def test_no_candidates_give_no_items(ranker):
    assert ranker.rank(CONTEXT, []).items == ranker.rank(CONTEXT, {"id": []}).items == []


@pytest.mark.parametrize("exact", [False, True])
def test_a_score_does_not_depend_on_the_rest_of_the_request(models, exact):
    ranker = Ranker.load(models, exact=exact, threads=2)
    alone = {app: scores(ranker, [app])[app] for app in APPS}
    crowd = [*APPS * 100, {"id": "odd", "price": 1e300, "device": "tv", "age": -5}]
    for candidates in (APPS[:2], APPS[:37], crowd):
        for item in ranker.rank(CONTEXT, candidates).items:
            assert item.id == "odd" or item.score == pytest.approx(alone[item.id], abs=1e-6)


def test_features_sent_inline_score_as_they_do_from_the_tables(ranker):
    inline = [{"id": app, **record(ranker, Side.ITEM, app)} for app in APPS]
    context = CONTEXT | record(ranker, Side.USER, "u17")
    columns = {name: [each[name] for each in inline] for name in inline[0]}
    assert scores(ranker, inline, context) == scores(ranker, columns) == scores(ranker, APPS)


@pytest.mark.parametrize("cache_mb", [0, 1])
def test_precomputed_rows_change_no_score(ranker, models, cache_mb):
    options = EngineOptions(item_cache_mb=cache_mb)
    other = Ranker(WarmEngine(Repository(models).open(), options), threads=1)
    assert other.engine.full.held == (42 if cache_mb else 1)
    assert scores(other, [*APPS, "new"]) == scores(ranker, [*APPS, "new"])


def test_a_value_comes_from_the_candidate_then_the_context_then_the_table(ranker):
    def score(candidate, **context):
        return ranker.rank(CONTEXT | context, [candidate, "app2"]).items

    def own(items):
        return next(item.score for item in items if item.id == "app1")

    for name, value, other in [("price", 9.99, 0), ("device", "tv", "watch"), ("age", 69, 16)]:
        by_context = own(score("app1", **{name: value}))
        assert by_context != own(score("app1", **{name: other}))
        by_candidate = own(score({"id": "app1", name: value}, **{name: other}))
        assert by_candidate == pytest.approx(by_context, abs=1e-6)
    assert own(score({"id": "app1", "category": None})) != own(score("app1"))
    assert own(score({"id": "app1", "user_id": "u3"})) == pytest.approx(
        own(score("app1", user_id="u3")), abs=1e-6
    )


def test_values_and_names_mean_what_they_do_in_the_log(ranker):
    spelt = {"User ID": "u17", "DEVICE": " phone", "hour": "20.0", "timestamp": 5}
    assert scores(ranker, APPS, spelt) == scores(ranker, APPS)
    listed, joined = (CONTEXT | {"installed": value} for value in (["app1", "app2"], "app2|app1"))
    assert scores(ranker, APPS, listed) == scores(ranker, APPS, joined) != scores(ranker, APPS)


@pytest.mark.parametrize(
    "context", [{}, {"user_id": "nobody"}, {"installed": []}, {"age": 1e308, "hour": float("nan")}]
)
def test_unknown_empty_and_extreme_values_score_finitely(ranker, context):
    assert all(0 < score < 1 for score in scores(ranker, ["app1", "new"], context).values())


def test_an_answer_says_when_it_does_not_know_the_user(ranker):
    contexts = [CONTEXT, {}, {"user_id": None}, {"user_id": "nobody"}, {"USER ID": 7, "age": 30}]
    flags = [ranker.rank(context, APPS).unknown_user for context in contexts]
    assert flags == [False, False, False, True, True]


def test_only_bare_ids_are_reported_unknown(ranker):
    candidates = ["app1", "bare", {"id": "also bare"}, {"id": "described", "price": 1}]
    assert ranker.rank(CONTEXT, candidates).unknown_ids == ["bare", "also bare"]
    columns = {"id": ["bare", "described"], "price": [None, 1], "timestamp": [1, 2]}
    assert ranker.rank(CONTEXT, columns).unknown_ids == ["bare"]


@pytest.mark.parametrize(
    ("context", "candidates", "message"),
    [
        ({"devcie": "tv"}, APPS, "did you mean 'device'"),
        ({}, [{"id": 1, "prize": 2}], "did you mean 'price'"),
        ({"uid": "u1"}, APPS, "this model calls that id 'user_id'"),
        ({"age": "old"}, APPS, "age: expected a number"),
        ({"device": ["a"]}, APPS, "device: expected one string"),
        ({"user_id": 1.5}, APPS, "user_id: an id is a string or an integer"),
        ({}, ["a", True], r"candidates\[1\] has the id True"),
        ({}, [{"price": 1}], r'candidates\[0\] has no "id"'),
        ({}, {"id": [1, 2], "price": [1]}, "1 values for 2 ids"),
        ({}, "app1", "candidates is a str"),
        ({}, [{"id": 1, "age": 9}, {"id": 2, "AGE": 1}], "two spellings"),
        ({}, [{"id": "x" * 2000}], "over 1024 characters"),
        ({}, [*range(9999), dict.fromkeys(["id", *map(str, range(300))], 1)], "2,500,000"),
    ],
)
def test_a_bad_request_names_its_fault(ranker, context, candidates, message):
    with pytest.raises(RequestError, match=message):
        ranker.rank(context, candidates)


def test_numpy_values_are_taken_as_python_ones(ranker):
    context = {"user_id": np.str_("u17"), "hour": np.int64(20), "installed": np.array(["app1"])}
    plain = {"user_id": "u17", "hour": 20, "installed": ["app1"]}
    assert scores(ranker, np.array(APPS), context) == scores(ranker, APPS, plain)
    assert scores(ranker, iter(APPS)) == scores(ranker, set(APPS)) == scores(ranker, APPS)
    columns = {"id": np.arange(3), "price": np.array([0, 1, 5], np.float32)}
    assert scores(ranker, columns) == scores(ranker, {"id": [0, 1, 2], "price": [0, 1, 5]})


def test_concurrent_requests_get_their_own_answers(models):
    ranker = Ranker.load(models, threads=2)
    draw = random.Random(0)
    requests = [
        ({"user_id": f"u{draw.randrange(320)}"}, draw.choices(APPS, k=draw.choice([3, 3000])))
        for _ in range(24)
    ]
    expected = [ranker.rank(*request).items for request in requests]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda request: ranker.rank(*request).items, requests)) == expected


def test_probabilities_keep_the_order_of_extreme_logits():
    assert (np.diff(probabilities(np.array([-600, -30, -29.9, 0, 15, 15.1]))) > 0).all()
    assert probabilities(np.array([-1e9, 1e9])).tolist() == pytest.approx([0, 1])


def spoil_reference(folder, name):
    manifest = read_manifest(folder)
    manifest.references[-1].logits[name][0][0] += 1
    seal(folder, manifest)


def test_a_host_that_misses_the_int8_references_serves_fp32_and_says_so(own_models, caplog):
    spoil_reference(own_models / "1", "int8")
    assert Ranker.load(own_models).engine.model.precision == "fp32"
    assert "serving fp32 in place of int8" in caplog.text

    spoil_reference(own_models / "1", "fp32")
    with pytest.raises(RepositoryError, match="miss their reference logits"):
        Ranker.load(own_models)


def test_a_damaged_half_copied_or_newer_version_is_refused(own_models):
    folder = own_models / "1"
    weights = next(folder.glob("graphs/weights/*"))
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(RepositoryError, match="does not match its checksum"):
        Ranker.load(own_models)
    weights.unlink()
    with pytest.raises(RepositoryError, match="is missing"):
        Ranker.load(own_models)
    seal(folder, msgspec.structs.replace(read_manifest(folder), format=99))
    with pytest.raises(RepositoryError, match="upgrade widerank"):
        Ranker.load(own_models)


def test_cuda_never_falls_back_to_the_cpu(models):
    import onnxruntime

    if "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        pytest.skip("this onnxruntime has CUDA")
    with pytest.raises(WiderankError, match="no CUDA provider"):
        Ranker.load(models, provider="cuda")


def test_cores_follow_the_container_quota(tmp_path):
    unlimited = usable_cores(tmp_path)
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/cpu.cfs_period_us").write_text("100000\n")
    for quota, cores in [("-1", unlimited), ("50000", 1)]:
        (tmp_path / "cpu/cpu.cfs_quota_us").write_text(quota + "\n")
        assert usable_cores(tmp_path) == cores
    for limit, cores in [("max", unlimited), ("150000", 1), ("99900000", unlimited)]:
        (tmp_path / "cpu.max").write_text(f"{limit} 100000\n")
        assert usable_cores(tmp_path) == cores


def test_serving_imports_no_training_library_and_turns_telemetry_off_first(models):
    script = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
import widerank
assert "onnxruntime" not in sys.modules and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
import widerank.transports.http.app
widerank.Ranker.load({str(models)!r}).rank(candidates=["app1"])
print(sorted(sys.modules.keys() & {{"torch", "onnx", "polars", "pandas", "widerank_export"}}))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_warming_for_cuda_scores_on_every_thread_at_once(ranker, monkeypatch):
    logits, together, threads = ranker.engine.full.logits, threading.Barrier(3), set()

    def counted(*arguments):
        threads.add(threading.get_ident())
        together.wait(timeout=30)
        return logits(*arguments)

    monkeypatch.setattr(ranker.engine.full, "logits", counted)
    ranker.engine.warm_threads(3)
    assert len(threads) >= 3
