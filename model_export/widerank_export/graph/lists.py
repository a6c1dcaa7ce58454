"""Many requests, each with candidates from one pool, scored as a server would score them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from widerank.features.contract import Array, Rows, Tensors, take
from widerank.features.crosses import Cross, cross_logits
from widerank.features.spec import Codes, Side
from widerank.runtime.graphs import Graphs


@dataclass(frozen=True)
class CandidateLists:
    rows: Rows
    """On the `varying` side, the pool of candidates. On the other sides, a row for each request."""
    varying: Side
    picks: Codes
    """Each request's candidates, as rows of the pool: [requests, candidates]."""

    def logits(self, graphs: Graphs) -> Array:
        """The network's logits without the crosses, as [requests, candidates, heads]."""
        if self.varying is not Side.ITEM:
            return np.stack([graphs.logits(rows) for rows in self._requests()])
        requests, pool = graphs.request_side(self.rows), self.rows.on(Side.ITEM)
        starts = range(0, max(map(len, pool.values())), graphs.chunk)
        parts = [
            graphs.item_side(take(pool, slice(start, start + graphs.chunk))) for start in starts
        ]
        items = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        pairs = self.rows.on(Side.PAIR)
        logits = [
            graphs.pair(take(requests, np.array([row])) | take(pairs, picks), items, picks)
            for row, picks in enumerate(self.picks)
        ]
        # A network that ignores the item gives one logit for a whole list.
        return np.broadcast_to(np.stack(logits), (*self.picks.shape, graphs.heads))

    def cross_logits(self, crosses: Sequence[Cross]) -> Array:
        return np.stack([cross_logits(crosses, rows) for rows in self._requests()])

    def _requests(self) -> Iterator[Rows]:
        for row, picks in enumerate(self.picks):
            pool = of_candidates(self.rows, self.varying)
            request = take(
                {name: self.rows[name] for name in self.rows.tensors.keys() - pool}, np.array([row])
            )
            yield self.rows.replaced(request | {name: pool[name][picks] for name in pool})


def of_candidates(rows: Rows, varying: Side) -> Tensors:
    """The inputs in which a request's candidates differ."""
    return rows.on(varying) | rows.on(Side.PAIR)


def top_10_kept(exact: Array, rough: Array, depth: int = 10) -> float:
    """The worst head's mean of `top_10_shares`."""
    return float(top_10_shares(exact, rough, depth).mean(0).min())


def top_10_shares(exact: Array, rough: Array, depth: int = 10) -> Array:
    """By list and head, the share of the true top 10 that is among the best `depth` by `rough`.

    Both are [lists, candidates, heads].
    """
    top = np.sort(exact, 1)[:, -10:]
    chosen = np.take_along_axis(exact, np.argsort(-rough, 1, kind="stable")[:, :depth], 1)
    shares: Array = np.minimum(1, (chosen >= top[:, :1]).sum(1) / top.shape[1])
    return shares
