"""From a torch network, or an ONNX model, to a graph that the passes can work on."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import torch
from onnx_ir import Graph, Value
from onnx_ir.passes import common
from onnxscript.version_converter import convert_version
from torch import nn

from widerank.errors import InputError
from widerank.features.contract import Rows
from widerank_export.graph.graph import (
    OPSETS,
    Builder,
    array,
    new_input,
    replace,
    trim,
    without_tiny_weights,
)

_OLDEST_OPSET = 15  # The passes add nodes in forms that earlier opsets lack.


Adapter = Callable[[Builder, Mapping[str, Value]], Mapping[str, Value]]
"""Makes a model's own inputs out of the contract's. Both are by name."""


def trace(network: nn.Module, rows: Rows) -> Graph:
    """The graph shares its weights with the network."""
    example = tuple(map(torch.from_numpy, rows.resized(3)))
    return from_model(to_onnx(network, example, example, list(rows.tensors)).model, rows)


def to_onnx(
    network: nn.Module, example: tuple[Any, ...], tensors: Sequence[torch.Tensor], names: list[str]
) -> torch.onnx.ONNXProgram:
    """`tensors` are those in the arguments `example`. Their first dimension is left open."""
    batch = torch.export.Dim("rows")
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in tensors:
        shapes[tensor] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (*example, {}),  # Torch takes a last argument that is a dict for the keywords.
                input_names=names,
                dynamic_shapes=shapes.dynamic_shapes(network, example),
                opset_version=OPSETS[""],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"torch cannot export the network to ONNX: {cause}; check that forward takes any batch "
            "size, and does not branch on a tensor's values"
        ) from error
    assert program is not None
    return program


def from_model(model: ir.Model, rows: Rows, adapt: Adapter | None = None) -> Graph:
    """Take over a model's graph. Its inputs become the tensors of `rows`, by default by name."""
    common.InlinePass()(model)
    common.RemoveInitializersFromInputsPass()(model)
    if model.opset_imports[""] < _OLDEST_OPSET:
        convert_version(model, OPSETS[""], fallback=True)
    _clear_metadata(model)
    graph = model.graph
    for constant in graph.initializers.values():
        if constant.const_value and constant.const_value.dtype is ir.DataType.FLOAT:
            constant.const_value = without_tiny_weights(array(constant))
    originals = {str(value.name): value for value in graph.inputs}
    graph.inputs.clear()
    # The prefix keeps the model's names apart from ours, such as "logit".
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    ir.convenience.rename_values(list(values.values()), [f"traced_{name}" for name in values])
    for value in (*graph.initializers.values(), *(x for node in graph for x in node.outputs)):
        value.type = value.shape = None
    inputs = {name: new_input(name, rows[name], rows.sides[name]) for name in rows.tensors}
    graph.inputs.extend(inputs.values())
    # A loop's body reads a copy of an input, so that the split can repeat the copy's rows.
    build = Builder(graph, graph[0])
    made = adapt(build, inputs) if adapt else inputs
    for name, original in originals.items():
        original.shape = None
        if adapt or original.dtype == inputs[name].dtype:
            replace(original, build.add("Identity", made[name]))
        else:
            replace(original, build.add("Cast", inputs[name], to=original.dtype))
    trim(graph)
    return graph


def _clear_metadata(model: ir.Model) -> None:
    """It holds stack traces, with the exporting machine's paths."""
    common.ClearMetadataAndDocStringPass()(model)
    model.graph.name = "widerank"
    for graph in (model.graph, *model.graph.subgraphs()):
        for value in ir.convenience.create_value_mapping(graph, include_subgraphs=False).values():
            value.metadata_props.clear()
            value.doc_string = None
