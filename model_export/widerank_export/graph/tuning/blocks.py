"""Training data that needs no labels: small blocks of every request against every candidate."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Self

import numpy as np
import torch
from onnx_ir import Graph, Value
from torch import Tensor

from widerank.features.contract import Array, Rows
from widerank.features.spec import Side
from widerank.runtime.graphs import Graphs
from widerank_export.graph.files import GraphFolder
from widerank_export.graph.graph import row_shape, sides
from widerank_export.graph.lists import CandidateLists, of_candidates
from widerank_export.graph.samples import Sampler
from widerank_export.graph.split import write_split

_DRAWN = 2.5  # For each of a block's candidates.
_ROWS_AT_ONCE = 8192
_PERTURBED_SHARE = 0.35
_LONGEST_SHARE = 0.25
_PROBE = "probe"


@dataclass(frozen=True)
class BlockBatch:
    """Each tensor starts with [blocks, requests or 1, candidates or 1]."""

    inputs: dict[str, Tensor]
    """By the name of the value."""
    logits: Tensor
    """The teacher's, with a last axis for the heads."""
    weights: Tensor
    """What to multiply an error in a logit by. It makes the error a share of the spread within a
    list, and larger near the top of the list."""

    def __len__(self) -> int:
        return len(self.logits)

    def __getitem__(self, index: Tensor | slice) -> Self:
        inputs = {name: tensor[index] for name, tensor in self.inputs.items()}
        return type(self)(inputs, self.logits[index], self.weights[index])

    def finite(self) -> Self:
        """With 0 for NaN and infinities, and no weight on the pairs that had any."""
        inputs, weights = dict(self.inputs), self.weights
        for name, tensor in self.inputs.items():
            if not (is_finite := tensor.isfinite()).all():
                inputs[name] = tensor.nan_to_num(0, 0, 0)
                weights = weights * is_finite.reshape(*tensor.shape[:3], -1).all(3, keepdim=True)
        return type(self)(inputs, self.logits, weights)

    def pairs(self) -> Self:
        """One block of a single pair for each request: mostly its best candidate by some head."""
        *shape, _ = self.logits.shape
        blocks, requests = torch.cartesian_prod(*map(torch.arange, shape[:2])).T
        heads = (blocks + requests) % self.logits.shape[-1]
        best = self.logits[blocks, requests, :, heads].argmax(1)
        candidates = torch.where(requests % 4 == 0, requests, best)

        def picked(tensor: Tensor) -> Tensor:
            whole = tensor.expand(*shape, *tensor.shape[3:])
            return whole[blocks, requests, candidates][:, None, None]

        inputs = {name: picked(tensor) for name, tensor in self.inputs.items()}
        typical = self.weights.square().mean((0, 1, 2)).sqrt()
        return type(self)(inputs, picked(self.logits), typical.expand(len(best), 1, 1, -1))

    def error(self, logits: Tensor) -> Tensor:
        """The weighted mean square. A shift of a whole list changes no order, so it counts less."""
        errors = logits - self.logits
        return ((errors - 0.6 * errors.mean(2, keepdim=True)) * self.weights).square().mean()


class Blocks:
    def __init__(self, sampler: Sampler, teacher: Graphs, shape: tuple[int, int, int]) -> None:
        """`shape` is the number of blocks, and of requests and of candidates in each."""
        train, self._teacher = sampler.data.train, teacher
        self.count, self._request_count, self._candidate_count = shape
        self.varying = sampler.varying
        requests = sampler.logged(train, self.count * self._request_count)
        if longest := sampler.longest_histories(train, requests.size):
            requests = _mixed(sampler, requests, longest, _LONGEST_SHARE)
        self._requests = _partly_perturbed(sampler, requests)
        self._candidates = self._choose_candidates(sampler)

    def _choose_candidates(self, sampler: Sampler) -> Rows:
        """Only the top of a list decides its order. So half of a block's candidates are the best
        of many for two other requests, and the rest are any."""
        train, half = sampler.data.train, self._candidate_count // 2
        many = int(_DRAWN * self._candidate_count)
        drawn = sampler.logged(train, self.count * many)
        drawn = _partly_perturbed(sampler, drawn.replaced(sampler.candidates(train, drawn.size)))
        logits = self._scored(self._teacher, sampler.logged(train, 2 * self.count), drawn).mean(1)
        logits = logits[:, half:] - logits.mean(1, keepdims=True)
        merits = (logits / (logits.std((0, 1)) + 1e-9)).max(2)
        best = half + np.argsort(-merits, 1)[:, :half]
        places = np.hstack([np.tile(np.arange(half), (self.count, 1)), best])
        return drawn.take((places + many * np.arange(self.count)[:, None]).ravel())

    def batch(self, folder: GraphFolder, graph: Graph, values: list[Value]) -> BlockBatch:
        """All the blocks, with these values of a measured graph as the inputs."""
        of_requests = [value for value in values if self.varying not in sides(value)]
        of_candidates = [value for value in values if is_of_candidate(value, self.varying)]
        found: dict[Value, Array] = {}
        for chosen, rows, shape in (
            (of_requests, self._requests, (self.count, self._request_count, 1)),
            (of_candidates, self._candidates, (self.count, 1, self._candidate_count)),
        ):
            (seen,) = folder.run(graph, chosen, rows)
            found |= {x: seen[x].reshape(*shape, *row_shape(x)) for x in chosen}
        if mixed := [value for value in values if value not in found]:
            found |= self._of_pairs(folder, graph, mixed)
        inputs = {str(value.name): torch.from_numpy(found[value]) for value in values}
        return BlockBatch(inputs, *self._targets)

    @cached_property
    def _targets(self) -> tuple[Tensor, Tensor]:
        logits = torch.from_numpy(self._scored(self._teacher, self._requests, self._candidates))
        places = logits.argsort(2).argsort(2) / (self._candidate_count - 1)
        spread = logits.std(2).mean((0, 1)) + 1e-6
        return logits, (0.15 + 5 * places**5).sqrt() / spread

    def _of_pairs(
        self, folder: GraphFolder, graph: Graph, values: list[Value]
    ) -> dict[Value, Array]:
        outputs = list(graph.outputs)
        graph.outputs[:] = values
        write_split(folder, _PROBE, graph, self._requests)
        graph.outputs[:] = outputs
        joined = self._scored(Graphs(folder.path, _PROBE), self._requests, self._candidates)
        for file in folder.path.glob(f"{_PROBE}.*"):
            file.unlink()
        parts = np.split(joined, np.cumsum([prod(row_shape(x)) for x in values[:-1]], dtype=int), 3)
        return {
            value: part.reshape((*part.shape[:3], *row_shape(value)))
            for value, part in zip(values, parts, strict=True)
        }

    def _scored(self, graphs: Graphs, requests: Rows, candidates: Rows) -> Array:
        """[blocks, requests, candidates, outputs], with a few blocks' item rows at a time."""
        request_count, candidate_count, parts = (
            requests.size // self.count,
            candidates.size // self.count,
            [],
        )
        step = _ROWS_AT_ONCE // candidate_count
        for start in range(0, self.count, step):
            stop = min(start + step, self.count)
            pool = candidates.take(slice(start * candidate_count, stop * candidate_count))
            rows = requests.take(slice(start * request_count, stop * request_count))
            picks = (
                np.arange(pool.size, dtype=np.int32)
                .reshape(-1, candidate_count)
                .repeat(request_count, 0)
            )
            lists = CandidateLists(
                rows.replaced(of_candidates(pool, self.varying)), self.varying, picks
            )
            parts.append(lists.logits(graphs))
        return np.concatenate(parts).reshape(self.count, request_count, candidate_count, -1)


def is_of_candidate(value: Value, varying: Side) -> bool:
    """Whether a value needs only the inputs in which a request's candidates differ."""
    return sides(value) in ({varying}, {Side.PAIR, Side.ITEM})


def _partly_perturbed(sampler: Sampler, rows: Rows) -> Rows:
    return _mixed(sampler, rows, sampler.perturbed(rows), _PERTURBED_SHARE)


def _mixed(sampler: Sampler, rows: Rows, others: Rows, share: float) -> Rows:
    """About this share of the rows is replaced by the others."""
    hit = sampler.random.random((rows.size, 1)) < share
    return rows.replaced({name: np.where(hit, others[name], rows[name]) for name in rows.tensors})
