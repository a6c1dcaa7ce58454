"""A workload's model as the peers take it."""

from pathlib import Path

import numpy as np
from onnxruntime.quantization import quantize_dynamic

from loadtest.benchmarks.peers.plain_model import TABLE_FILE
from loadtest.benchmarks.reference.models import Workload
from loadtest.harness.processes import WIDERANK, run
from widerank.repository.repository import Repository


def plain_graph(workload: Workload, precision: str) -> Path:
    """The `fp32` or `int8` graph, with the vocabularies and the tables beside it."""
    models, folder = workload.models(), workload.folder / "plain"
    exact, quantised = folder / "fp32.onnx", folder / "int8.onnx"
    if not quantised.exists():
        run([*WIDERANK, "export", models, "--plain", exact], folder / "export.log")
        for side, table in Repository(models).open().tables.items():
            ids, codes = list(table.ids.tokens), table.tensors[side]
            np.savez(folder / TABLE_FILE.format(side), ids=ids, codes=codes)
        # Quantised embedding tables only slow a peer down. Seven-bit weights cost no time, and
        # keep sums from saturating on a CPU without VNNI.
        quantize_dynamic(
            exact, quantised, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
        )
    return folder / f"{precision}.onnx"
