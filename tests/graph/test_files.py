import numpy as np
import onnx

from tests.support.encoded import random_rows, small_encoder
from widerank.runtime.sessions import Session
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import Graph


def test_a_probe_of_many_rows_runs_in_chunks_and_keeps_their_order(tmp_path, monkeypatch):
    rows, graph = random_rows(small_encoder(), 1203), Graph([], {}, "", small_encoder().sides)
    difference = graph.add("Sub", "user", "item")
    floats = graph.add("Cast", "impression", to=onnx.TensorProto.FLOAT)
    sizes, run = [], Session.run

    def counted(session, feed):
        sizes.append(len(feed["user"]))
        return run(session, feed)

    monkeypatch.setattr(Session, "run", counted)
    (seen,) = GraphFolder(tmp_path).run(graph, [difference, floats], [rows])

    assert sizes == [500, 500, 203]
    assert np.array_equal(seen[difference], rows["user"] - rows["item"])
    assert np.array_equal(seen[floats], rows["impression"])
    assert not list(tmp_path.iterdir())
