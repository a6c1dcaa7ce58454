"""Rows like those that serving will see, for calibrating and for checking."""

import numpy as np

from widerank.features.encoder import Encoder
from widerank.features.spec import FIRST_KNOWN, MISSING, UNKNOWN, Codes, Kind, Rows, Side
from widerank_export.dataset.examples import Examples
from widerank_export.dataset.prepare import Prepared
from widerank_export.graph.lists import Lists

_LISTS = 300  # With 100, chance moves the share of top 10s kept by half a point.
_LIST_LENGTH = 500
_POOL = 5_000
_ODD_SHARE = 0.15


def varying_side(encoder: Encoder) -> Side:
    """The side on which candidates differ: the item's, if the log has one."""
    return [side for side in Side if encoder.widths[side]][-1]


class Sampler:
    def __init__(self, data: Prepared, seed: int) -> None:
        self.data = data
        self.random = np.random.default_rng(seed)
        self.varying = varying_side(data.encoder)

    def logged(self, examples: Examples, count: int) -> Rows:
        """Rows as they were logged, in random order."""
        rows = examples.rows(np.sort(self.random.integers(len(examples), size=count)))
        return rows.take(self.random.permutation(count))

    def candidates(self, examples: Examples, count: int) -> Codes:
        """Half as often as they were shown, and half from anywhere in the catalog."""
        codes = self.logged(examples, count).on(self.varying).copy()
        if self.varying is Side.ITEM and (table := self.data.tables.get(Side.ITEM)):
            anywhere = self.random.integers(FIRST_KNOWN, table.ids.size, len(codes[::2]))
            codes[::2] = table.codes[anywhere]
        return codes

    def paired(self, requests: Rows, candidates: Codes) -> Rows:
        return requests._replace(**{self.varying.value: candidates})

    def odd(self, rows: Rows) -> Rows:
        """The same rows with many ids unknown, and some values unknown, missing or extreme."""
        rows, spec = Rows(*(codes.copy() for codes in rows)), self.data.encoder.spec
        for name, field in self.data.encoder.fields.items():
            codes = field.of(rows)
            share = 0.5 if name in (spec.user_id, spec.item_id) else _ODD_SHARE
            hit = self.random.random(len(codes)) < share
            extremes = [FIRST_KNOWN, field.codec.size - 1]
            odd = [MISSING, *(extremes if field.feature.kind is Kind.NUMBER else [UNKNOWN] * 2)]
            codes[hit] = MISSING
            codes[hit, 0] = self.random.choice(odd, hit.sum())
        return rows

    def calibration(self, count: int) -> Rows:
        """Logged rows, requests with candidates that they were never shown, and odd rows."""
        train, third = self.data.train, count // 3

        def unshown() -> Rows:
            return self.paired(self.logged(train, third), self.candidates(train, third))

        parts = (self.logged(train, third), unshown(), self.odd(unshown()))
        return Rows(*map(np.concatenate, zip(*parts, strict=True)))

    def lists(self) -> Lists:
        """Validation requests, each with its own distinct candidates."""
        requests = self.logged(self.data.valid, _LISTS)
        distinct = np.unique(self.candidates(self.data.valid, 2 * _POOL), axis=0)
        pool = self.random.permutation(distinct)[:_POOL]
        picks = [self.random.permutation(len(pool))[:_LIST_LENGTH] for _ in range(_LISTS)]
        return Lists(self.paired(requests, pool), self.varying, np.array(picks, np.int32))
