"""Graphs as ONNX files, and running them to see their values."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir import Graph, Value
from onnx_ir.convenience import extract
from onnx_ir.passes.common import RemoveUnusedOpsetsPass
from xxhash import xxh3_128_hexdigest

from widerank.features.contract import Array, Rows, Tensors
from widerank.runtime.sessions import Session
from widerank_export.graph.graph import IR_VERSION, array, reads, set_row_type, sides

_INLINE_BYTES = 4096
_CHUNK = 500


def save(graph: Graph, file: Path, weights: Path | None) -> None:
    """Write the part of a graph that its outputs need.

    Large constants go to files in `weights`, named for their content, so that every graph
    beside that folder shares them and a server maps them instead of copying them.
    """
    graph = extract(graph, graph.inputs, graph.outputs)
    for value in (x for node in graph for x in node.outputs if not x.is_graph_output()):
        value.type = value.shape = None
    for constant in graph.initializers.values():
        if weights and array(constant).nbytes > _INLINE_BYTES:
            constant.const_value = _external(array(constant), weights)
    model = ir.Model(graph, ir_version=IR_VERSION)
    RemoveUnusedOpsetsPass()(model)
    proto = ir.to_proto(model)
    needed = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    proto.ir_version = max(IR_VERSION, needed)
    # `extract` leaves them in no fixed order, and the same graph should give the same file.
    proto.graph.initializer.sort(key=lambda tensor: tensor.name)
    onnx.save(proto, file, "protobuf")


def _external(values: Array, weights: Path) -> ir.ExternalTensor:
    values = np.ascontiguousarray(values)
    file = weights / f"{xxh3_128_hexdigest(values.data.cast('B'))}.bin"
    if not file.exists():
        weights.mkdir(parents=True, exist_ok=True)
        values.tofile(file)
    dtype, shape = ir.DataType.from_numpy(values.dtype), ir.Shape(values.shape)
    return ir.ExternalTensor(f"{weights.name}/{file.name}", None, None, dtype, shape=shape, name="")


def _in_chunks(session: Session, rows: Rows) -> Tensors:
    """Run on a few rows at a time. A list feature's embeddings for all rows can take gigabytes."""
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


def _from_shapes_alone(graph: Graph) -> set[Value]:
    found = set[Value]()
    for node in graph:
        if node.op_type == "Shape" or all(x in found or not sides(x) for x in reads(node)):
            found.update(node.outputs)
    return found


@dataclass(frozen=True)
class GraphFolder:
    """A version's graphs, and the weights that they share."""

    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights"

    def write(self, file: Path, graph: Graph) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        save(graph, file, self.weights)

    def read(self, file: Path) -> Graph:
        """Read a graph that `write` wrote. This is not for models from elsewhere.

        onnx and onnx_ir refuse to read weights that are hard-linked, as they are after `cp -al`
        or a deduplicating backup. So they are mapped here, and only from this folder's weights.
        """
        graph = ir.load(file).graph
        for constant in graph.initializers.values():
            if isinstance(tensor := constant.const_value, ir.ExternalTensor):
                stored = self.weights / Path(tensor.location).name
                mapped = np.memmap(stored, tensor.dtype.numpy(), "r", shape=tensor.shape.numpy())
                constant.const_value = ir.Tensor(mapped)
        return graph

    def run(
        self, graph: Graph, values: Iterable[Value], *batches: Rows
    ) -> list[dict[Value, Array]]:
        """Any of a graph's values, for each batch. A batch's sides must be equally long."""
        wanted = list(dict.fromkeys(values))
        if not wanted:
            return [{} for _ in batches]
        probe, file = extract(graph, graph.inputs, wanted), self.path / "probe.onnx"
        for output in probe.outputs:
            if not output.is_graph_input():
                output.type = output.shape = None  # Pruning may have changed it.
        self.write(file, probe)
        session = Session(file)
        file.unlink()
        return [dict(zip(wanted, _in_chunks(session, x).values(), strict=True)) for x in batches]

    def measure(self, graph: Graph, rows: Rows) -> None:
        """Run a graph at two batch sizes, and record on its values what that shows.

        A value with one row for each input row gets its type and shape, and the others get none.
        A value that depends on no input, or only on the shapes of rows, gets its `const_value`.
        """
        values = [value for node in graph for value in node.outputs if value.name]
        few, more = self.run(graph, values, rows.resized(5), rows.resized(7))
        of_shapes = _from_shapes_alone(graph)
        for value, example in few.items():
            value.type = value.shape = None
            if not isinstance(example, np.ndarray):
                continue
            larger = more[value]
            if not sides(value) or (value in of_shapes and np.array_equal(example, larger)):
                value.const_value = ir.Tensor(example)
            elif example.ndim and len(example) and len(example) % 5 == 0:
                count, *rest = len(example) // 5, *example.shape[1:]
                if count == 1 and larger.shape == (7, *rest):
                    set_row_type(value, example)
                elif larger.shape == (7 * count, *rest):
                    value.meta["unflattened"] = count, *rest

    def sweep(self) -> None:
        """Remove the weights that no graph in the folder uses."""
        used = {
            self.path / constant.const_value.location
            for file in self.path.glob("*.onnx")
            for constant in ir.load(file).graph.initializers.values()
            if isinstance(constant.const_value, ir.ExternalTensor)
        }
        for file in set(self.weights.glob("*")) - used:
            file.unlink()
