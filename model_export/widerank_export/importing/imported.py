"""A model file and a sample, matched to each other and ready to export."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from onnx_ir import Graph

from widerank.errors import InputError
from widerank.features.contract import Array, Contract, Rows
from widerank.features.spec import Head
from widerank.ranking.heads import predictions, probabilities
from widerank.runtime.graphs import Graphs
from widerank_export.dataset.encoding import encode
from widerank_export.graph.export import write_exact
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.trace import from_model
from widerank_export.importing import checks
from widerank_export.importing.adapter import model_inputs
from widerank_export.importing.columns import plan_columns
from widerank_export.importing.feed import Wiring
from widerank_export.importing.lookups import clamp_computed_lookups, find_lookups, probe_graph
from widerank_export.importing.matching import match
from widerank_export.importing.model_file import ModelFile
from widerank_export.importing.options import ImportOptions
from widerank_export.importing.outputs import end_in_logits, output_sources, read_outputs
from widerank_export.importing.sample import SampleTables, checked_rows, prepared
from widerank_export.importing.sample_files import SampleFiles
from widerank_export.importing.speed import describe_speed, describe_split

_KNOWS_NAN = ("TreeEnsemble", "IsNaN", "Imputer")


class ImportedModel:
    """The constructor makes every check that needs only the original model."""

    def __init__(
        self, model: ModelFile, files: SampleFiles, options: ImportOptions, scratch: Path
    ) -> None:
        self._model, probes = model, GraphFolder(scratch / "probes")

        def length(column: str) -> int | None:
            return (longest := files.list_length(column)) and (options.list_length or longest)

        layout = match(model.inputs, options.inputs, files.columns, length)
        lookups = find_lookups(model.model, layout, probes)
        tables = SampleTables.gather(files, plan_columns(files, layout, lookups, options))
        knows_nan = any(x.op_type.startswith(_KNOWS_NAN) for x in model.model.graph.all_nodes())
        self.wiring = Wiring(layout, tables.columns, options, np.nan if knows_nan else 0)

        self._batches = checked_rows(files)
        parts = [tables.raw_values(files, batch) for batch in self._batches]
        values = {name: [x for part in parts for x in part[name]] for name in tables.columns}
        self._feed = self.wiring.feed(values)
        scores = model.run(self._feed)
        self._scores, self._widths = np.hstack(scores), [matrix.shape[1] for matrix in scores]
        checks.check_finite(model, self._scores)
        checks.check_rows_are_independent(model, self._feed)
        checks.check_padding(model, self.wiring, values)
        checks.check_list_length(model, self.wiring, values)
        self._warnings = checks.missing_value_warnings(model, self.wiring, values)

        sources = output_sources(*probe_graph(model.model, self._feed), probes, self._widths)
        names = [head.name for head in files.heads] or options.heads
        self.outputs = read_outputs(
            model.outputs, scores, sources, names, options.scores, bool(files.heads)
        )
        heads: Sequence[Head] = files.heads or [Head(output.name) for output in self.outputs]
        self.data = prepared(files, tables, heads, scratch)
        self.contract = Contract(
            self.data.encoder.inputs,
            tuple(head.name for head in heads),
            raw=tuple(output.name for output in self.outputs if output.meaning == "raw"),
        )
        self.labelled = bool(files.heads)
        self.findings: list[str] = []
        """Lines for the user, once it has been exported."""

    def export(self, folder: GraphFolder, rows: Rows) -> Graph:
        """Write the exact graphs, once they reproduce the original, and return what was split.

        If the passes fail on this model, it is split without them, and failing that not at all.
        """
        for rewrite, whole in ((True, False), (False, False), (False, True)):
            adapt = partial(model_inputs, self.wiring, self.data.encoder, whole)
            graph = from_model(self._model.model.clone(), rows, adapt)
            clamp_computed_lookups(graph)
            end_in_logits(graph, self.outputs, self._widths)
            try:
                write_exact(folder, graph, rows, rewrite=rewrite)
                gap = self._difference(Graphs(folder.path, "fp32"))
                break
            except OSError:
                raise
            except Exception as error:  # A graph from elsewhere can fail a pass in any way.
                cause = " ".join(str(error).split()).partition(";")[0][:200] or repr(error)
                if whole:
                    raise InputError(
                        f"no version can be made of {self._model.name}: {cause}"
                    ) from error
                fate = "split with no rewriting" if rewrite else "served whole"
                self.findings = [f"It is {fate}, since otherwise: {cause}."]
                for file in folder.path.glob("*.onnx"):
                    file.unlink()
        folder.measure(graph, rows)
        self.findings += [
            f"In fp32 it matches the original within {gap:.1e} on {len(self._scores):,} rows.",
            *describe_split(graph, self.data.encoder.varying_side),
            *self._warnings,
        ]
        return graph

    def speed(self, served: Graphs) -> str:
        rows, varying = self.data.valid.rows(slice(1000)), self.data.encoder.varying_side
        return describe_speed(self._model, self._feed, served, rows, varying)

    def _difference(self, graphs: Graphs) -> float:
        encoded = [encode(x, self.data.encoder, self.data.tables)[0] for x in self._batches]
        logits = np.vstack([graphs.logits(rows) for rows in encoded]).astype(np.float64)
        expected: list[Array] = []
        for output in self.outputs:
            scores = self._scores[:, output.column]
            expected.append(probabilities(scores) if output.meaning == "logit" else scores)
        gap = checks.difference(predictions(self.contract, logits), np.stack(expected, 1))
        if gap > checks.TOLERANCE:
            raise InputError(
                f"its scores on the sample differ from the original's by {gap:.2g}, and the limit "
                f"is {checks.TOLERANCE:g}"
            )
        return gap
