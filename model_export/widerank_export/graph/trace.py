"""From a torch network to a graph."""

import logging
import warnings
from typing import Any

import torch
from torch import nn

from widerank.errors import InputError
from widerank.features.contract import Rows
from widerank_export.graph.files import OPSET, from_onnx
from widerank_export.graph.graph import Graph


def traced_input(name: str) -> str:
    """What the network reads: a copy of an input, which a pass may replace."""
    return f"traced_{name}"


def trace(network: nn.Module, rows: Rows) -> Graph:
    example = tuple(map(torch.from_numpy, rows.resized(3)))
    batch = torch.export.Dim("rows")
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for tensor in example:
        shapes[tensor] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                example,
                input_names=list(map(traced_input, rows.tensors)),
                output_names=["traced_logit"],
                dynamic_shapes=shapes.dynamic_shapes(network, example),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export the network to ONNX: {cause}") from error
    assert program is not None
    traced = from_onnx(program.model_proto, rows.sides)
    graph = traced.emptied()
    for name, array in traced.constants.items():
        graph.constant(array, None, named=name)
    for name in rows.tensors:
        graph.add("Identity", name, named=traced_input(name))
    graph.nodes += traced.nodes
    return graph.trimmed()
