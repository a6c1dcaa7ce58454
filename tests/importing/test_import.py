"""An imported version gives the original's scores, for any request."""

import io
import re
import runpy

import numpy as np
import onnx
import polars as pl
import pytest
import torch
from rich.console import Console
from torch import nn

from tests.support.manual import ROOT
from tests.support.onnx_text import write_model
from tests.support.server import run
from widerank import Ranker
from widerank.errors import RequestError
from widerank.ranking.heads import probabilities
from widerank_export import import_model

APPS = {f"app{index}": index for index in range(1, 36)}


class TwoTasks(nn.Module):
    """It weighs each place in the history differently, so order and padding matter."""

    def __init__(self):
        super().__init__()
        self.users, self.items = nn.Embedding(25, 4), nn.Embedding(37, 4)
        self.layers = nn.Sequential(nn.Linear(28, 8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2))

    def forward(self, x):
        vectors = self.users(x["user_id"]), self.items(x["item_id"]), self.items(x["history"])
        numbers = x["price"], x["hour"][:, None] / 24, x["taste"]
        y = self.layers(torch.cat([*(v.flatten(1) for v in vectors), *numbers], 1))
        return torch.cat([y[:, :1].sigmoid(), 100 * y[:, 1:]], 1)


def batch(user, item, history, price, hour, taste):
    values = locals() | {"price": [price]}
    names = {"user": "user_id", "item": "item_id"}
    return {names.get(name, name): torch.tensor([value]) for name, value in values.items()}


def test_a_module_with_every_kind_of_input_and_two_outputs(sample, tmp_path):
    torch.manual_seed(0)
    model, printed = TwoTasks(), io.StringIO()
    outcome = import_model(
        model,
        sample,
        tmp_path,
        example=batch(1, 1, [0, 0, 1, 2], 0.5, 3, [0.0, 0.0]),
        vocabularies={"item_id": APPS},
        unknown=24,
        padding="left",
        heads=["click", "watch_s"],
        scores=["probability", "raw"],
        console=Console(file=printed, width=200),
    )
    assert outcome.live
    assert model.training
    assert {f.name: (f.kind, f.side) for f in outcome.version.manifest.spec.features} == {
        "user_id": ("category", "user"),
        "item_id": ("category", "item"),
        "history": ("padded list", "impression"),
        "price": ("raw number", "item"),
        "hour": ("raw integer", "impression"),
        "taste": ("raw vector", "user"),
    }
    assert re.search(r"\d+% per request, \d+% per item, \d+% per candidate", printed.getvalue())
    assert "stops at the first Relu" in printed.getvalue()
    assert re.search(r"500 candidates take [\d.]+ ms in fp32", printed.getvalue())

    ranker = Ranker.load(tmp_path)
    long = ["app1", "app2", "new", "app2", "app3"]
    for context, candidate, inputs in [
        ({"user_id": 5, "hour": 7}, "app8", (5, 8, [0] * 4, 1.0, 7, [0.5, 0.25])),
        ({"user_id": 5, "history": ["app9"]}, "app8", (5, 8, [0, 0, 0, 9], 1.0, 0, [0.5, 0.25])),
        # The model knows these two ids, though the sample does not.
        ({"user_id": 22, "history": long}, "app35", (22, 35, [2, 24, 2, 3], 0.0, 0, [0.0, 0.0])),
        ({"user_id": 25}, {"id": "new", "price": -7.5}, (24, 24, [0] * 4, -7.5, 0, [0.0, 0.0])),
        ({"user_id": -1, "taste": [3, 4]}, "app8", (24, 8, [0] * 4, 1.0, 0, [3.0, 4.0])),
    ]:
        (item,) = ranker.rank(context, [candidate]).items
        expected = model.eval()(batch(*inputs))[0].tolist()
        assert item.scores == pytest.approx(
            dict(zip(["click", "watch_s"], expected, strict=True)), rel=1e-5
        )
    for bad in ({"hour": 1.5}, {"hour": 2**24 + 1}, {"price": 1e39}, {"taste": [1]}):
        with pytest.raises(RequestError, match=f"{next(iter(bad))}: expected"):
            ranker.rank(bad, ["app1"])


def test_the_command_imports_a_matrix_model_with_one_table_and_external_weights(
    sample, tmp_path, serve
):
    """Users have the table's first 20 rows, and items the next 31. A price picks a level."""
    random = np.random.default_rng(0)
    table, levels, weight = (random.normal(size=shape) for shape in ((51, 3), (4, 1), (7, 1)))
    file = write_model(
        tmp_path / "model.onnx",
        """(float[N, 3] x) => (float[N, 1] y) {
            ids, price = Split<axis = 1>(x, widths)
            whole = Cast<to = 7>(ids)
            rows = Add(whole, offsets)
            vectors = Gather(table, rows)
            flat = Flatten(vectors)
            joined = Concat<axis = 1>(flat, price)
            product = MatMul(joined, weight)
            floor = Floor(price)
            level = Cast<to = 7>(floor)
            shifts = Gather(levels, level)
            shift = Flatten(shifts)
            y = Add(product, shift)
        }""",
        opset=13,
        widths=[2, 1],
        offsets=[0, 20],
        table=table,
        levels=levels,
        weight=weight,
    )
    model = onnx.load(file)
    onnx.save(model, file, save_as_external_data=True, location="weights", size_threshold=100)

    def expected(user, item, price):
        row = np.concatenate([table[user], table[20 + item], [price]])
        return probabilities(row @ weight + levels[min(3, int(price))]).item()

    models = tmp_path / "models"
    options = "--inputs", "user_id,item,price", "--item-id", "item", "--label", "click"
    done = run("import", file, sample, "--out", models, "--unknown", 0, *options)
    assert done.returncode == 0, done.stderr
    assert "an index from 0 to 19" in done.stdout
    assert "an index from 0 to 30" in done.stdout
    assert (models / "1" / "report.html").exists()

    server = serve(models)
    answer = server.rank([3, 31, {"id": 4, "price": 900}], {"user_id": 20})
    assert {item["id"]: item["score"] for item in answer["items"]} == pytest.approx(
        {3: expected(0, 3, 3 / 8), 31: expected(0, 0, 0), 4: expected(0, 4, 900)}, abs=1e-6
    )
    explained = server.http.post("/v1/explain", json={"context": {"user_id": 2}, "candidates": [3]})
    effects = {
        effect["feature"]: effect
        for effect in explained.json()["items"][0]["explanation"]["features"]
    }
    assert effects["price"]["value"] == "0.375"
    assert effects["price"]["effect"] == pytest.approx(0.375 * weight[6, 0], abs=1e-5)

    assert run("score", models, sample, "--out", tmp_path / "scored.csv").returncode == 0
    scored = pl.read_csv(tmp_path / "scored.csv")
    truth = [expected(*row) for row in scored.select("user_id", "item", "price").iter_rows()]
    np.testing.assert_allclose(scored["score"], truth, atol=1e-5)


def test_a_classifier_of_trees_gets_nan_for_a_missing_number(sample, tmp_path):
    file = write_model(
        tmp_path / "trees.onnx",
        """(float[N, 2] x) => (int64[N] label, seq(map(int64, float)) chances) {
            label, both = ai.onnx.ml.TreeEnsembleClassifier<
                classlabels_int64s = [0, 1], post_transform = "LOGISTIC",
                nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
                nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [2.0, 0.0, 0.0],
                nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0],
                nodes_missing_value_tracks_true = [0, 0, 0],
                class_treeids = [0, 0], class_nodeids = [1, 2], class_ids = [0, 0],
                class_weights = [1.0, -2.0]
            >(x)
            chances = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(both)
        }""",
        opset=9,
    )
    quiet = {"inputs": "hour,price", "console": Console(quiet=True)}
    assert import_model(file, sample, tmp_path / "models", **quiet).live
    candidates = ["app1", "app30", "new", {"id": "free", "price": 0}]
    items = Ranker.load(tmp_path / "models").rank({}, candidates).items
    high, low = probabilities(np.array([1, -2.0]))
    assert {item.id: item.score for item in items} == pytest.approx(
        {"app1": high, "app30": low, "new": low, "free": high}, abs=1e-6
    )

    again = import_model(file, sample, tmp_path / "models", **quiet)
    assert again.held_back
    assert "without --label it cannot be compared with version 1" in again.verdict.reason


@pytest.mark.parametrize("dtype", ["float", "int64"])
def test_ids_read_as_numbers_reach_the_model_though_the_sample_lacks_them(sample, tmp_path, dtype):
    file = write_model(
        tmp_path / "model.onnx",
        f"({dtype}[N, 2] x) => (float[N] y) {{ n = Cast<to = 1>(x) y = MatMul(n, weights) }}",
        weights=[1000.0, 1.0],
    )
    models = tmp_path / "models"
    options = {"inputs": "user_id,item", "item_id": "item", "scores": "raw"}
    import_model(file, sample, models, console=Console(quiet=True), **options)

    def scores(ranker, user, candidates):
        return {item.id: item.score for item in ranker.rank({"user_id": user}, candidates).items}

    ranker = Ranker.load(models)
    assert scores(ranker, 5, [3, 4]) == {3: 5003, 4: 5004}
    assert scores(ranker, "77", [3, 500, "600"]) == {3: 77003, 500: 77500, "600": 77600}
    assert scores(ranker, "guest", [3, "new"]) == {3: 3, "new": 0}
    assert scores(ranker, 5, [{"id": 3, "user_id": 88}, 4]) == {3: 88003, 4: 5004}
    ranker.engine.update_items({"700": {"price": 1}})
    assert scores(ranker, 5, [3, 700]) == {3: 5003, 700: 5700}

    (tmp_path / "new.csv").write_text("user_id,item\n77,500\n5,3\n")
    run("score", models, tmp_path / "new.csv", "--out", tmp_path / "scored.csv")
    assert pl.read_csv(tmp_path / "scored.csv")["score"].to_list() == [77500, 5003]


def test_a_graph_that_cannot_be_split_is_served_whole(sample, tmp_path):
    """It numbers the rows by the user's side, which in a split graph has only one."""
    file = write_model(
        tmp_path / "model.onnx",
        """(int64[N] user_id, float[N] price) => (float[N] y) {
            count = Size(user_id)
            places = Range(zero, count, one)
            prices = Gather(price, places)
            tastes = Gather(table, user_id)
            y = Mul(prices, tastes)
        }""",
        zero=0,
        one=1,
        table=np.arange(20.0),
    )
    printed = io.StringIO()
    import_model(file, sample, tmp_path / "models", unknown=0, console=Console(file=printed))
    assert "It is served whole" in printed.getvalue()
    items = Ranker.load(tmp_path / "models").rank({"user_id": 4}, ["app2", "app8", "app4"]).items
    assert [(item.id, item.score) for item in items] == [("app8", 4), ("app4", 2), ("app2", 1)]


def test_the_example(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples" / "import_model.py"))["main"](str(tmp_path))
    pairs = np.array(re.findall(r"served ([\d.]+), torch ([\d.]+)", capsys.readouterr().out), float)
    assert len(pairs) == 3
    np.testing.assert_allclose(pairs[:, 0], pairs[:, 1], atol=2e-5)
