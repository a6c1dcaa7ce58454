"""Overwrites users' rows in a version's graphs and training state with an unknown user's.

It needs to know nothing of the model. It runs each graph as far as its table lookups, and sees
which rows are read for these users and for no other. Every other row keeps its place and value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir import Graph, Node, Value
from onnx_ir.convenience import extract

from widerank.features.contract import Array, Rows, Tensors, blank
from widerank.features.encoder import Encoder, Field
from widerank.features.spec import UNKNOWN, Codes
from widerank.repository.version import PLAIN_GRAPH
from widerank.runtime.graphs import SLOTS, Graphs
from widerank.runtime.sessions import Session
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import array, is_constant, operands, reads

_CHUNK = 8192
_COMPARED_ROWS = 64


@dataclass(frozen=True)
class ErasedRows:
    """Of one table."""

    table: Array
    """As it was, with the looked-up axis first."""
    rows: Array
    sources: Array
    """For each of `rows`, the one that an unknown user reads in its place."""
    others: Array
    """Some rows of other users."""

    def apply(self, table: Array) -> None:
        table[self.rows] = table[self.sources]

    def is_in(self, weights: Array) -> bool:
        """Whether these training weights are this table. Export renames tables, and folds
        numbers' curves into their other rows."""
        rows = np.concatenate([self.rows, self.sources, self.others])
        return weights.shape == self.table.shape and np.allclose(weights[rows], self.table[rows])


def with_user_codes(encoder: Encoder, field: Field, codes: Array) -> Rows:
    """A row for each code, in which every other feature is missing."""
    tensors = blank(encoder.inputs, len(codes))
    field.of(tensors)[:, 0] = codes
    return encoder.rows(tensors)


def erase_embeddings(path: Path, encoder: Encoder, field: Field, codes: Codes) -> list[ErasedRows]:
    """Rewrite the graphs in a folder. Returns what changed in the plain one."""
    folder, in_plain = GraphFolder(path), []
    # All are searched before any changes, since a pair graph is run on the others' outputs.
    graphs = {file: folder.read(file) for file in sorted(path.glob("*.onnx"))}
    found = {
        file: list(_Lookups(folder, file, graph, encoder, field).erased(codes))
        for file, graph in graphs.items()
    }
    for file, changes in found.items():
        for node, erased in changes:
            constant = operands(node)[0]
            table = array(constant).copy()
            erased.apply(np.moveaxis(table, _axis(node), 0))
            constant.const_value = ir.Tensor(table)
            in_plain += [erased] * (file.name == PLAIN_GRAPH)
        if changes:
            folder.write(file, graphs[file])
    folder.sweep()
    return in_plain


class _Lookups:
    """One graph's reads of constant tables, at places that may depend on the user."""

    def __init__(
        self, folder: GraphFolder, file: Path, graph: Graph, encoder: Encoder, field: Field
    ) -> None:
        self._encoder, self._field = encoder, field
        self._inputs = [str(value.name) for value in graph.inputs]
        name, _, part = file.stem.rpartition(".")
        # A pair graph gets the user in what the request's graph has computed.
        self._earlier = Graphs(folder.path, name) if part == "pair" else None
        self._nodes = list(_table_reads(graph, None if self._earlier else field.input))
        if self._nodes:
            indices = list(dict.fromkeys(operands(node)[1] for node in self._nodes))
            probe = extract(graph, graph.inputs, indices)
            for output in probe.outputs:
                if not output.is_graph_input():
                    output.type = output.shape = None
            folder.write(probe_file := folder.path / "probe.onnx", probe)
            self._session = Session(probe_file)
            probe_file.unlink()
            self._places = [indices.index(operands(node)[1]) for node in self._nodes]

    def erased(self, codes: Codes) -> Iterator[tuple[Node, ErasedRows]]:
        if not self._nodes:
            return
        theirs, unknown = self._read(codes), self._read(np.array([UNKNOWN]))
        moved = [
            rows.shape[1:] == usual.shape[1:] and (rows != usual).any()
            for rows, usual in zip(theirs, unknown, strict=True)
        ]
        if not any(moved):
            return
        others = self._read(np.setdiff1d(np.arange(self._field.codec.size), codes, True))
        for node, rows, usual, kept, differs in zip(
            self._nodes, theirs, unknown, others, moved, strict=True
        ):
            if differs:
                table = np.moveaxis(array(operands(node)[0]), _axis(node), 0)
                is_kept = np.zeros(len(table), np.bool_)
                is_kept[kept] = True
                alone = ~is_kept[rows]
                sources = np.broadcast_to(usual, rows.shape)[alone]
                some_others = kept[:_COMPARED_ROWS, alone.any(0)].ravel()
                yield node, ErasedRows(table, rows[alone], sources, some_others)

    def _read(self, codes: Array) -> list[Array]:
        """For each lookup, the rows that it reads for each code: [codes, rows]."""
        parts: list[list[Array]] = [[] for _ in self._nodes]
        for start in range(0, len(codes), _CHUNK):
            chunk = codes[start : start + _CHUNK]
            # Some exported graphs cannot take one row alone.
            padded = np.append(chunk, UNKNOWN)
            outputs = list(self._session.run(self._feed(padded)).values())
            for part, place in zip(parts, self._places, strict=True):
                indices = outputs[place]
                per_row = indices.size % len(padded) == 0
                indices = indices if per_row else np.zeros(len(padded), np.intp)
                part.append(indices.reshape(len(padded), -1)[:-1])
        return [np.concatenate(part) for part in parts]

    def _feed(self, codes: Array) -> Tensors:
        rows = with_user_codes(self._encoder, self._field, codes)
        feed = dict(rows.tensors)
        if earlier := self._earlier:
            feed |= earlier.request_side(rows) | earlier.item_side(feed)
            feed[SLOTS] = np.arange(len(codes), dtype=np.int32)
        return {name: feed[name] for name in self._inputs}


def _table_reads(graph: Graph, source: str | None) -> Iterator[Node]:
    """Those whose indices depend on the input `source`, or on any input if that is None."""
    reached: set[Value] = {value for value in graph.inputs if source in (None, value.name)}
    for node in graph:
        if reached.intersection(reads(node)):
            reached.update(node.outputs)
            if node.op_type == "Gather" and is_constant(operands(node)[0]):
                yield node


def _axis(node: Node) -> int:
    return node.attributes.get_int("axis", 0)
