"""Small ONNX files, written as text."""

import numpy as np
import onnx


def write_model(path, text, opset=18, **weights):
    """`text` is the graph without its name. Each keyword is a constant that it may use."""
    header = f'<ir_version: 9, opset_import: ["": {opset}, "ai.onnx.ml": 1, "custom": 1]> model '
    model = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        values = np.asarray(values)
        values = values.astype(np.float32) if values.dtype.kind == "f" else values
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, path)
    return path
