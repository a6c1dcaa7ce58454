"""Graphs as ONNX files, and running them to see their values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from xxhash import xxh3_128_hexdigest

from widerank.features.contract import Array, Rows, Tensors
from widerank.features.spec import Side
from widerank.runtime.sessions import Session
from widerank_export.graph.graph import Graph, Node

OPSET = 20
_DOMAINS = {"": OPSET, "com.microsoft": 1, "ai.onnx.ml": 4}
_IR_VERSION = 10
_INLINE_BYTES = 4096
_CHUNK = 500


def from_onnx(model: onnx.ModelProto, inputs: Mapping[str, Side]) -> Graph:
    """Leaves behind all metadata, which holds the exporting machine's paths."""
    constants = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    nodes = [
        Node(
            node.op_type,
            tuple(node.input),
            tuple(node.output),
            {each.name: helper.get_attribute_value(each) for each in node.attribute},
            node.domain,
        )
        for node in model.graph.node
    ]
    return Graph(nodes, constants, model.graph.output[0].name, inputs)


def to_onnx(
    graph: Graph,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array | None],
    weights: Path | None = None,
) -> onnx.ModelProto:
    """`inputs` and `outputs` are examples, which give the types and all but the first dimension.

    Large constants go to files in `weights`, named for their content, so that every graph
    beside that folder shares them and a server maps them instead of copying them.
    """
    nodes = [
        helper.make_node(node.op, node.inputs, node.outputs, domain=node.domain, **node.attributes)
        for node in graph.nodes
    ]
    tensors = [_tensor(name, array, weights) for name, array in graph.constants.items()]
    proto = helper.make_graph(nodes, "widerank", _described(inputs), _described(outputs), tensors)
    used = {"", *(node.domain for node in graph.nodes)}
    opsets = [helper.make_opsetid(name, at) for name, at in _DOMAINS.items() if name in used]
    return helper.make_model(proto, opset_imports=opsets, ir_version=_IR_VERSION)


def _described(examples: Mapping[str, Array | None]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_empty_tensor_value_info(name)
        if example is None
        else helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(example.dtype), [None, *example.shape[1:]]
        )
        for name, example in examples.items()
    ]


def _tensor(name: str, array: Array, weights: Path | None) -> onnx.TensorProto:
    if weights is None or array.nbytes <= _INLINE_BYTES:
        return numpy_helper.from_array(array, name)
    array = np.ascontiguousarray(array)
    file = weights / f"{xxh3_128_hexdigest(array.data.cast('B'))}.bin"
    if not file.exists():
        weights.mkdir(parents=True, exist_ok=True)
        array.tofile(file)
    tensor = onnx.TensorProto(
        name=name,
        dims=array.shape,
        data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
        data_location=onnx.TensorProto.EXTERNAL,
    )
    tensor.external_data.add(key="location", value=f"{weights.name}/{file.name}")
    return tensor


def _in_chunks(session: Session, rows: Rows) -> Tensors:
    """A long list's embeddings would take gigabytes for all the rows at once."""
    if rows.size <= _CHUNK:
        return session.run(rows.tensors)
    whole: Tensors = {}
    for start in range(0, rows.size, _CHUNK):
        chunk = slice(start, start + _CHUNK)
        for name, part in session.run(rows.take(chunk).tensors).items():
            if name not in whole:
                whole[name] = np.empty((rows.size, *part.shape[1:]), part.dtype)
            whole[name][chunk] = part
    return whole


@dataclass(frozen=True)
class Shapes:
    """What running a graph shows about its values."""

    examples: Tensors
    """A few rows of each value that has one row for each input row."""
    constants: Tensors
    """The values that depend on no input."""


@dataclass(frozen=True)
class GraphFolder:
    path: Path

    def write(
        self,
        file: Path,
        graph: Graph,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array | None],
    ) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        needed = graph.needed_for(outputs, inputs)
        onnx.save(to_onnx(needed, inputs, outputs, self.path / "weights"), file)

    def run(self, graph: Graph, outputs: Iterable[str], batches: Sequence[Rows]) -> list[Tensors]:
        """Any of a graph's values, for each batch. A batch's sides must be equally long."""
        file = self.path / "probe.onnx"
        self.write(file, graph, batches[0].tensors, dict.fromkeys(outputs))
        session = Session(file)
        file.unlink()
        return [_in_chunks(session, rows) for rows in batches]

    def shapes(self, graph: Graph, rows: Rows) -> Shapes:
        sizes = (5, 7)
        batches = [rows.resized(size) for size in sizes]
        few, more = self.run(graph, filter(None, graph.makers()), batches)
        sides = graph.sides()
        arrays = {name: value for name, value in few.items() if isinstance(value, np.ndarray)}
        examples = {
            name: value
            for name, value in arrays.items()
            if value.shape[:1] == sizes[:1] and more[name].shape == (sizes[1], *value.shape[1:])
        }
        constants = {name: value for name, value in arrays.items() if not sides[name]}
        return Shapes(batches[0].tensors | examples, constants)

    def sweep(self) -> None:
        """Remove the weights that no graph in the folder uses."""
        used = {
            self.path / entry.value
            for file in self.path.glob("*.onnx")
            for tensor in onnx.load(file, load_external_data=False).graph.initializer
            for entry in tensor.external_data
        }
        for file in set(self.path.glob("weights/*")) - used:
            file.unlink()
