"""From a torch network to a graph."""

import logging
import warnings
from typing import Any

import numpy as np
import torch
from torch import nn

from widerank.errors import InputError
from widerank.features.spec import Rows, Side
from widerank_export.graph.files import OPSET, from_onnx
from widerank_export.graph.graph import Graph


def traced_input(side: Side) -> str:
    """What the network reads: a copy of the side's input, which a pass may replace."""
    return f"{side}_codes"


def trace(network: nn.Module, rows: Rows) -> Graph:
    example = tuple(torch.from_numpy(np.resize(codes, (3, codes.shape[1]))) for codes in rows)
    batch = torch.export.Dim("rows")
    shapes: Any = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for codes in example:
        shapes[codes] = {0: batch}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                example,
                input_names=[traced_input(side) for side in Side],
                output_names=["traced_logit"],
                dynamic_shapes=shapes.dynamic_shapes(network, example),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"torch cannot export the network to ONNX: {cause}") from error
    assert program is not None
    traced = from_onnx(program.model_proto)
    graph = traced.emptied()
    for name, array in traced.constants.items():
        graph.constant(array, None, named=name)
    for side in Side:
        graph.add("Identity", side.value, named=traced_input(side))
    graph.nodes += traced.nodes
    return graph.trimmed()
