"""From a trained network to a sealed version."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Protocol

import msgspec
import numpy as np
from onnx_ir import Graph
from torch import nn

from widerank.features.contract import Contract, Rows
from widerank.features.crosses import Cross, cross_logits
from widerank.features.drift import distributions
from widerank.ranking.assembler import Assembler
from widerank.ranking.query import Query
from widerank.repository.manifest import Manifest
from widerank.repository.version import FIRST_PASS, PLAIN_GRAPH, Version
from widerank.runtime.graphs import Graphs
from widerank.runtime.sessions import Session
from widerank_export.dataset.prepare import Prepared
from widerank_export.graph.activations import shorten_activations
from widerank_export.graph.attention import share_history
from widerank_export.graph.compress.gate import AccuracyGate
from widerank_export.graph.compress.search import Compression, compress
from widerank_export.graph.distribute import distribute
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.first_pass import distil
from widerank_export.graph.lists import top_10_kept
from widerank_export.graph.references import reference_requests
from widerank_export.graph.samples import Sampler
from widerank_export.graph.separate import separate
from widerank_export.graph.simplify import simplify
from widerank_export.graph.split import write_split
from widerank_export.graph.trace import trace
from widerank_export.graph.unflatten import unflatten
from widerank_export.graph.verify import verify, verify_split

_DESCRIBED_ROWS = 30_000
_PASSES = simplify, distribute, separate
_IMPORT_PASSES = unflatten, simplify, shorten_activations, share_history, distribute, separate


class Imported(Protocol):
    """A model made elsewhere, which writes its own exact graphs."""

    contract: Contract

    def export(self, folder: GraphFolder, rows: Rows) -> Graph: ...


def export_exact(folder: GraphFolder, network: nn.Module, rows: Rows, heads: int = 1) -> Graph:
    """Write the plain graph and its fp32 split, check both on `rows`, and return what was split."""
    graph = trace(network.cpu().eval(), rows)
    _write_graphs(folder, graph, rows, _PASSES)
    verify(network, Session(folder.path / PLAIN_GRAPH), Graphs(folder.path, "fp32"), rows, heads)
    return graph


def write_exact(folder: GraphFolder, graph: Graph, rows: Rows, *, rewrite: bool) -> None:
    """`export_exact` for a graph with no torch network. The split is checked against the graph."""
    _write_graphs(folder, graph, rows, _IMPORT_PASSES if rewrite else ())
    verify_split(Session(folder.path / PLAIN_GRAPH), Graphs(folder.path, "fp32"), rows)


def _write_graphs(
    folder: GraphFolder, graph: Graph, rows: Rows, passes: Sequence[Callable[[Graph], None]]
) -> None:
    folder.write(folder.path / PLAIN_GRAPH, graph)
    if not list(graph.subgraphs()):
        for apply in passes:
            folder.measure(graph, rows)
            apply(graph)
    write_split(folder, "fp32", graph, rows)


def export_version(
    folder: Path,
    network: nn.Module | Imported,
    crosses: Sequence[Cross],
    data: Prepared,
    *,
    model: str,
    precision: Literal["auto", "fp32", "int8"],
    seed: int,
    contract: Contract | None = None,
    labelled: bool = True,
) -> Version:
    """With "auto", int8 is served only if it passes the gate; with "int8", even if it fails.

    A network with no large dense layer for each candidate is always served in fp32. `contract`
    is by default one head, the label. The columns of the labels are those of the first heads.
    """
    if not isinstance(network, nn.Module):
        contract = network.contract
    contract = contract or Contract(data.encoder.inputs, (data.encoder.spec.label,))
    manifest = Manifest(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        model=model,
        spec=data.encoder.spec,
        contract=contract,
        signals=data.signals.definition if data.signals else None,
        crosses=tuple((cross.left.feature.name, cross.right.feature.name) for cross in crosses),
    )
    version = Version(folder, manifest, data.encoder, data.tables, tuple(crosses), data.signals)
    files, sampler = GraphFolder(version.graphs), Sampler(data, seed)
    rows = sampler.calibration(3000)
    if isinstance(network, nn.Module):
        graph = export_exact(files, network, rows, len(contract.heads))
    else:
        graph = network.export(files, rows)

    def new_gate() -> AccuracyGate:
        return AccuracyGate(sampler, crosses, Graphs(files.path, "fp32"), contract, labelled)

    found = Compression() if precision == "fp32" else compress(files, graph, sampler, new_gate)
    trials = found.trials
    int8 = bool(trials) and (trials[-1].passed or precision == "int8")
    if not int8:
        for file in files.path.glob("int8.*"):
            file.unlink()
    served = Graphs(files.path, "int8" if int8 else "fp32")

    write_split(files, FIRST_PASS, distil(files, graph, served, sampler, seed), rows)
    files.sweep()
    graphs = {name: Graphs(files.path, name) for name in ("fp32", served.name, FIRST_PASS)}
    recalls = []
    for valid in filter(None, (data.valid, data.without_feedback)):
        lists = sampler.lists(valid)
        crossed = lists.cross_logits(crosses)
        full, rough = (lists.logits(x) + crossed for x in (served, graphs[FIRST_PASS]))
        recalls.append(top_10_kept(full, rough, depth=50))

    references, assembler = reference_requests(sampler), Assembler(version)
    for reference in references:
        batch = assembler.assemble(Query.of(reference.context, reference.candidates))
        crossed = cross_logits(crosses, batch.rows)
        for name, network_graphs in graphs.items():
            reference.logits[name] = (network_graphs.logits(batch.rows) + crossed).tolist()
    manifest = msgspec.structs.replace(
        manifest,
        precision="int8" if int8 else "fp32",
        trials=tuple(trials),
        why_not_int8=found.untried if precision == "int8" else None,
        calibrated=found.ranges if int8 else {},
        first_pass_recall=min(recalls),
        distributions=distributions(data.encoder, data.train.rows(_sample_rows(len(data.train)))),
        references=tuple(references),
    )
    version = replace(version, manifest=manifest)
    version.save()
    return version


def _sample_rows(rows: int) -> np.typing.NDArray[np.int64]:
    """Distinct rows from all over a log."""
    return np.sort(np.random.default_rng(0).choice(rows, min(rows, _DESCRIBED_ROWS), replace=False))
