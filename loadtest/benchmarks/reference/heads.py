"""A version with several heads, made from one with a single head by editing its graphs."""

import numpy as np
import onnx
from msgspec.structs import replace
from onnx import helper, numpy_helper

from widerank.features.crosses import cross_logits
from widerank.ranking.assembler import Assembler
from widerank.ranking.query import Query
from widerank.repository.manifest import seal
from widerank.repository.version import Version
from widerank.runtime.graphs import Graphs

HEADS = {"click": (1, 0), "like": (-0.7, -2), "watch_s": (0.5, 3)}
"""By head, `a` and `b`: its network gives `a * logit + b`."""


def give_heads(folder, heads=HEADS, amounts=("watch_s",), score=None):
    """Change the version in `folder`. `score` becomes its default formula."""
    version = Version.open(folder)
    for path in version.graphs.glob("*.pair.onnx"):
        _widen(path, *np.array(list(heads.values()), np.float32).T)
    references = []
    for reference in version.manifest.references:
        rows = Assembler(version).assemble(Query.of(reference.context, reference.candidates)).rows
        crossed = cross_logits(version.crosses, rows)
        logits = {
            name: (Graphs(version.graphs, name).logits(rows) + crossed).tolist()
            for name in reference.logits
        }
        references.append(replace(reference, logits=logits))
    contract = replace(version.manifest.contract, heads=tuple(heads), amounts=amounts)
    seal(folder, replace(version.manifest, contract=contract, references=references, score=score))


def _widen(path, scales, shifts):
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    for node in graph.node:
        node.output[:] = ["one head" if name == "logit" else name for name in node.output]
    constants = {"column": np.array([-1, 1]), "scales": scales, "shifts": shifts}
    graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in constants.items())
    graph.node.extend(
        [
            helper.make_node("Reshape", ["one head", "column"], ["as a column"]),
            helper.make_node("Mul", ["as a column", "scales"], ["scaled"]),
            helper.make_node("Add", ["scaled", "shifts"], ["logit"]),
        ]
    )
    del graph.output[:]
    shape = ["rows", len(scales)]
    graph.output.append(helper.make_tensor_value_info("logit", onnx.TensorProto.FLOAT, shape))
    onnx.save(model, path)
