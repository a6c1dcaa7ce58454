import numpy as np
import onnx

from tests.support.encoded import random_rows, small_encoder
from tests.support.graphs import new_graph
from widerank.runtime.sessions import Session
from widerank_export.graph.files import GraphFolder


def test_a_probe_of_many_rows_runs_in_chunks_and_keeps_their_order(tmp_path, monkeypatch):
    rows = random_rows(small_encoder(), 1203)
    build, (user, impression, item) = new_graph(rows)
    difference = build.add("Sub", user, item)
    floats = build.add("Cast", impression, to=onnx.TensorProto.FLOAT)
    sizes, run = [], Session.run

    def counted(session, feed):
        sizes.append(len(feed["user"]))
        return run(session, feed)

    monkeypatch.setattr(Session, "run", counted)
    (seen,) = GraphFolder(tmp_path).run(build.graph, [difference, floats], rows)

    assert sizes == [500, 500, 203]
    assert np.array_equal(seen[difference], rows["user"] - rows["item"])
    assert np.array_equal(seen[floats], rows["impression"])
    assert not list(tmp_path.iterdir())


def test_equal_tables_are_stored_once_and_never_copied(tmp_path):
    table, folder = np.ones((2000, 4), np.float32), GraphFolder(tmp_path)
    build, inputs = new_graph(random_rows(small_encoder(), 3))
    build.graph.outputs.extend(build.add("Gather", build.constant(table), x) for x in inputs)
    for name in ("a.onnx", "b.onnx"):
        folder.write(tmp_path / name, build.graph.clone())

    assert [file.read_bytes() for file in folder.weights.iterdir()] == [table.tobytes()]
    assert (tmp_path / "a.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()
    constants = build.graph.clone().initializers.values()
    assert [np.shares_memory(x.const_value.numpy(), table) for x in constants] == [True] * 3
