"""Rows like those that serving will see, for calibrating and for checking."""

import numpy as np

from widerank.features.contract import CODES, Rows, Tensors, take
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Side
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.graph.lists import CandidateLists, of_candidates

_LISTS = 300  # With 100, chance moves the share of top 10s kept by half a point.
_LIST_LENGTH = 500
_POOL = 5_000
_PERTURBED_SHARE = 0.15
_SEARCHED, _LONGEST = 20_000, 400  # Rows, in `longest_histories`.


class Sampler:
    def __init__(self, data: Prepared, seed: int) -> None:
        self.data = data
        self.random = np.random.default_rng(seed)
        self.varying = data.encoder.varying_side

    def logged(self, examples: Examples, count: int) -> Rows:
        """Rows as they were logged, in random order."""
        rows = examples.rows(np.sort(self.random.integers(len(examples), size=count)))
        return rows.take(self.random.permutation(count))

    def longest_histories(self, examples: Examples, count: int) -> Rows | None:
        """Logged rows from the 2% whose requests have the longest lists, such as histories.

        These are the most active users, and a network that sums over a history errs most on them.
        None if no list of a request varies in length.
        """
        lists = [
            field
            for field in self.data.encoder.all_fields.values()
            if field.codec.is_list and field.codec.encoding == CODES
            if field.feature.side not in (self.varying, Side.PAIR)
        ]
        if not lists:
            return None
        rows = self.logged(examples, _SEARCHED)
        lengths = np.sum([(field.of(rows) != MISSING).sum(1) for field in lists], 0)
        if lengths.min() == lengths.max():
            return None
        return rows.take(self.random.choice(np.argsort(lengths)[-_LONGEST:], count))

    def candidates(self, examples: Examples, count: int) -> Tensors:
        """Half are drawn from the log, so by popularity, and half uniformly from the catalog."""
        tensors = of_candidates(self.logged(examples, count), self.varying)
        if self.varying is Side.ITEM and (table := self.data.tables.get(Side.ITEM)):
            anywhere = self.random.integers(FIRST_KNOWN, table.ids.size, (count + 1) // 2)
            for name, rows in table.take(anywhere).items():
                tensors[name][::2] = rows
        return tensors

    def perturbed(self, rows: Rows) -> Rows:
        """The same rows with many ids unknown, and some values unknown, missing or extreme."""
        rows, spec = rows.map(np.copy), self.data.encoder.spec
        for name, field in self.data.encoder.all_fields.items():
            codes = field.of(rows)
            share = 0.5 if name in (spec.user_id, spec.item_id) else _PERTURBED_SHARE
            hit = self.random.random(len(codes)) < share
            codes[hit] = MISSING
            if field.codec.encoding == CODES:
                extremes = [FIRST_KNOWN, field.codec.size - 1]
                odd = [MISSING, *(extremes if field.codec.is_ordered else [UNKNOWN] * 2)]
                codes[hit, 0] = self.random.choice(odd, hit.sum())
        return rows

    def calibration(self, count: int) -> Rows:
        """Equal parts of logged rows, requests with random candidates, and `perturbed` rows."""
        train, third = self.data.train, count // 3

        def unshown() -> Rows:
            return self.logged(train, third).replaced(self.candidates(train, third))

        parts = (self.logged(train, third), unshown(), self.perturbed(unshown()))
        return Rows.concatenate(parts)

    def lists(self, valid: Examples, requests: Rows | None = None) -> CandidateLists:
        """Validation requests, or these ones, each with its own distinct candidates."""
        requests = requests or self.logged(valid, _LISTS)
        drawn = self.candidates(valid, 2 * _POOL)
        bits = np.hstack(
            [
                tensor.view(np.int32)
                for name, tensor in drawn.items()
                if requests.sides[name] is self.varying
            ]
        )
        distinct = self.random.permutation(np.unique(bits, return_index=True, axis=0)[1])[:_POOL]
        picks = [
            self.random.permutation(len(distinct))[:_LIST_LENGTH] for _ in range(requests.size)
        ]
        pool = take(drawn, distinct)
        return CandidateLists(requests.replaced(pool), self.varying, np.array(picks, np.int32))
