"""A version's full model, on the fastest graphs that this host is proved to run correctly."""

import logging

import numpy as np

from widerank.errors import RepositoryError
from widerank.features.contract import Logits, Rows
from widerank.features.crosses import cross_logits
from widerank.pacing import yield_to_requests
from widerank.ranking.assembler import Assembler
from widerank.ranking.outliers import Outliers
from widerank.ranking.query import Query
from widerank.repository.version import FIRST_PASS, Version
from widerank.runtime.graphs import Graphs
from widerank.runtime.sessions import Provider

# Another CPU rounds the float layers differently, which can move an int8 activation by a step.
_TOLERANCE = {"fp32": 1e-3, "int8": 0.05, FIRST_PASS: 1e-2}

_log = logging.getLogger(__name__)


class Model:
    def __init__(self, version: Version, provider: Provider = "cpu", exact: bool = False) -> None:
        """With `exact`, or on CUDA, the fp32 graphs are used even if the version has int8."""
        self.version = version
        self.assembler = Assembler(version)
        self._provider = provider
        self.outliers: Outliers | None = None
        if version.manifest.precision == "int8" and provider == "cpu" and not exact:
            try:
                self.graphs = self.proved("int8")
                if version.manifest.calibrated:
                    self.outliers = Outliers(version, self.proved("fp32"))
                return
            except RepositoryError as error:
                _log.warning("serving fp32 in place of int8: %s", error)
        self.graphs = self.proved("fp32")

    @property
    def precision(self) -> str:
        return self.graphs.name

    def proved(self, name: str) -> Graphs:
        """One of the version's sets of graphs, once it has reproduced its reference logits."""
        with self.version.snapshot.reading():
            graphs = Graphs(self.version.graphs, name, self._provider)
        for reference in self.version.manifest.references:
            yield_to_requests()
            rows = self.assembler.assemble(Query.of(reference.context, reference.candidates)).rows
            logits = graphs.logits(rows) + cross_logits(self.version.crosses, rows)
            error = np.abs(logits - reference.logits[name]).max()
            if not error <= _TOLERANCE[name]:
                raise RepositoryError(
                    f"on this host the {name} graphs of {self.version.folder} miss their "
                    f"reference logits by {error:.3g}"
                )
        return graphs

    def logits(self, rows: Rows) -> Logits:
        """The served logits of any number of encoded rows."""
        logits = self.graphs.logits(rows)
        if self.outliers:
            logits = self.outliers.rescored(rows, logits)
        return logits + cross_logits(self.version.crosses, rows)
