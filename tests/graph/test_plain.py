import json
import os
import shutil

import numpy as np
import onnx
import onnxruntime

from tests.support.server import run
from widerank import Ranker
from widerank.ranking.heads import probabilities
from widerank.repository.repository import Repository
from widerank_export.graph.plain import write_plain


def test_the_files_are_as_private_as_the_repository(models, tmp_path):
    private = shutil.copytree(models, tmp_path / "private")
    private.chmod(0o700)
    assert run("export", private, "--plain", tmp_path / "model.onnx").returncode == 0
    assert [file.stat().st_mode & 0o077 for file in tmp_path.glob("model.*")] == [0, 0]


def test_the_plain_graph_and_its_description_are_enough_to_serve_elsewhere(models, tmp_path):
    assert run("export", models, "--plain", tmp_path / "model.onnx").returncode == 0
    onnx.checker.check_model(tmp_path / "model.onnx")
    features = json.loads((tmp_path / "model.features.json").read_text())
    context = {"user_id": "u3", "country": "DE", "age": 30, "installed": ["app0", "app2", "app5"]}
    candidates = [{"item_id": f"app{n}", "category": "news", "price": n / 8} for n in range(40)]

    feed = {}
    for feature in features:
        codes = np.zeros((len(candidates), feature["width"]), np.int32)
        for row, candidate in zip(codes, candidates, strict=True):
            value = (context | candidate).get(feature["name"])
            if value is not None and feature["kind"] == "number":
                row[0] = 2 + np.searchsorted(feature["edges"], value, "right")
            elif value is not None:
                values = value if isinstance(value, list) else [value]
                row[: len(values)] = [2 + feature["tokens"].index(token) for token in values]
        feed[feature["input"]] = np.hstack([feed.get(feature["input"], codes[:, :0]), codes])
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)

    inline = [{"id": place, **candidate} for place, candidate in enumerate(candidates)]
    items = sorted(Ranker.load(models, exact=True).rank(context, inline).items, key=lambda x: x.id)
    np.testing.assert_allclose(probabilities(logits), [item.score for item in items], atol=1e-5)


def test_a_version_whose_files_are_hard_links_exports_the_same_graph(models, tmp_path):
    copied = shutil.copytree(models, tmp_path / "copied")
    assert list(copied.glob("1/graphs/weights/*"))
    write_plain(Repository(copied).open(None), tmp_path / "copied.onnx")
    linked = shutil.copytree(copied, tmp_path / "linked", copy_function=os.link)
    write_plain(Repository(linked).open(None), tmp_path / "linked.onnx")

    inputs = Repository(linked).open(None).encoder.inputs
    feed = {x.name: np.full((2, x.width), 2, x.dtype) for x in inputs}
    before, after = (
        onnxruntime.InferenceSession(tmp_path / name).run(None, feed)
        for name in ("copied.onnx", "linked.onnx")
    )
    np.testing.assert_array_equal(after, before)
