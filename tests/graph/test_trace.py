import numpy as np
import onnx
import onnx_ir as ir
import pytest

from tests.support.graphs import rewrite
from widerank.features.contract import Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.distribute import distribute
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.separate import separate
from widerank_export.graph.simplify import simplify
from widerank_export.graph.split import write_split
from widerank_export.graph.trace import from_model

MODEL = """
<ir_version: 7, opset_import: ["": %d]>
exported_from_home (int64[N, 1] user, float[N, 2] price) => (float[N, 1] logit, float[N, 1] slots)
<float[3, 2] table = {1, 2, 3, 4, 5, 6}, float[4, 1] weight = {0.1, -0.2, 0.3, 0.4}>
{
    found = Gather(table, user)
    flat = Flatten(found)
    joined = Concat<axis = 1>(flat, price)
    logit = MatMul(joined, weight)
    slots = Sigmoid(logit)
}
"""


@pytest.mark.parametrize("opset", [11, 17, 24])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_a_model_of_any_opset_with_two_outputs_and_typed_inputs_is_split(
    tmp_path, opset, index_type
):
    random, folder = np.random.default_rng(0), GraphFolder(tmp_path)
    user, price = random.integers(3, size=(9, 1), dtype=index_type), random.random((9, 2), "f4")
    rows = Rows({"user": user, "price": price}, {"user": Side.USER, "price": Side.ITEM})
    graph = from_model(ir.from_onnx_text(MODEL % opset), rows)
    rewrite(folder, graph, rows, simplify, distribute, separate)
    write_split(folder, "fp32", graph, rows)

    logit = (2 * user[0] + [1, 2]) @ [0.1, -0.2] + price @ [0.3, 0.4]
    served = Graphs(tmp_path, "fp32").logits(rows.replaced({"user": user[:1]}))
    np.testing.assert_allclose(served.T, [logit, 1 / (1 + np.exp(-logit))], atol=1e-6)
    pair = onnx.load(tmp_path / "fp32.pair.onnx")
    onnx.checker.check_model(pair)
    assert not {"Gemm", "MatMul"} & {node.op_type for node in pair.graph.node}
    assert b"exported_from_home" not in pair.SerializeToString()
