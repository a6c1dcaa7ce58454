"""Labelled impressions, written as a log that `train` takes as it is."""

import io
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank.signals.event_log import DEFAULT_LABEL
from widerank_export.feedback.block import json_of
from widerank_export.feedback.join import Join, LabelledBlock
from widerank_export.formats.drafts import refuse_overwriting
from widerank_export.formats.output import output_format, stream_to, write_rows
from widerank_export.formats.prefetch import prefetched
from widerank_export.formats.reading import Format
from widerank_export.schema.added_columns import ADDED_COLUMNS, PREFIX

_TEXT_ROWS = 8192  # Made into text at once: few enough for the buffers to be reused.


class Dataset:
    """Features keep their names. An added column, such as `score`, whose name a feature has
    gets `widerank_` in front, which `train` recognises."""

    def __init__(self, join: Join, label: str | None) -> None:
        """`label` names the first head's column. By default, a lone head's is `label`."""
        first, *others = join.heads
        if label is None:
            label = first if others else DEFAULT_LABEL
        elif fold(label).removeprefix(PREFIX) in ("", *ADDED_COLUMNS, *map(fold, others)):
            raise InputError(f"the label cannot be named {quoted(label)}; choose another --label")
        self._join = join
        self._newest = join.newest
        names: dict[str, str] = {}
        for source in (self._newest, *join.sources):
            for name in filter(None, (source.user_id, source.item_id, *source.features)):
                names.setdefault(fold(name), name)
        self._features = list(names.values())
        heads = (label, *others)
        self._heads = [PREFIX + name if fold(name) in names else name for name in heads]
        taken = {*names, *map(fold, heads)}
        self._added = [PREFIX + name if name in taken else name for name in ADDED_COLUMNS]
        self._positives = np.zeros(len(heads), np.int64)

    def write(self, out: Path) -> None:
        refuse_overwriting(out, self._join.files)
        kind = output_format(out)
        as_json = kind is Format.JSON_LINES
        # The next block is decoded while polars, without the GIL, lays this one out and writes it.
        blocks = prefetched(map(_decoded, self._join.blocks()))
        frames = (self._frame(block, as_json) for block in blocks)
        if kind is not Format.PARQUET:
            frames = (part for frame in frames for part in frame.iter_slices(_TEXT_ROWS))
        if as_json:
            _write_json(out, frames)
        else:
            write_rows(out, frames)

    def outcome(self) -> str:
        """How many of the rows written so far are positive for each head, in words."""
        counts = zip(self._join.heads, self._positives.tolist(), strict=True)
        return "positives: " + ", ".join(f"{count:,} for {head}" for head, count in counts)

    def train_command(self, out: Path) -> str:
        words, listed = ["widerank", "train", str(out)], dict[str, list[str]]()
        for head, column in zip(self._join.heads, self._heads, strict=True):
            option = "--amount" if head in self._newest.amounts else "--label"
            listed.setdefault(option, []).append(column)
        for option, columns in listed.items():
            words += [option, ",".join(columns)]
        for side, name in (("user", self._newest.user_id), ("item", self._newest.item_id)):
            if name and fold(name) != f"{side}_id":
                words += [f"--{side}-id", name]
        words += ["--out", "MODELS"]
        return shlex.join(words if self._newest.trained_elsewhere else [*words, "--warm-start"])

    def _frame(self, labelled: LabelledBlock, as_json: bool) -> pl.DataFrame:
        block = labelled.block
        self._positives += np.count_nonzero(labelled.labels[labelled.kept] > 0, axis=0)
        request_ids = json_of(block.request_ids.to_list()) if as_json else block.request_ids
        times = block.request_times()
        added = (request_ids, times, block.versions, labelled.positions, block.scores())
        columns = dict(zip(self._added, added, strict=True))
        columns |= zip(self._heads, self._outcomes(labelled), strict=True)
        frame = pl.DataFrame(
            columns | {name: block.column(name, as_json) for name in self._features}
        )
        return frame if labelled.kept.all() else frame.filter(labelled.kept)

    def _outcomes(self, labelled: LabelledBlock) -> Iterator[pl.Series]:
        for place, head in enumerate(self._join.heads):
            values = pl.Series(labelled.labels[:, place])
            values = values if head in self._newest.amounts else values.cast(pl.UInt8)
            if place:  # Nobody could report an outcome before a version predicted it.
                unknown = np.flatnonzero(labelled.block.times < self._join.first_served(head))
                values = values.scatter(unknown, None)
            yield values


def _decoded(labelled: LabelledBlock) -> LabelledBlock:
    labelled.block.decode()
    return labelled


def _write_json(out: Path, frames: Iterable[pl.DataFrame]) -> None:
    """The frames' cells are JSON already, so each value stays just as it was sent."""
    with stream_to(out) as file:
        for frame in frames:
            lines = io.BytesIO()
            objects = frame.select(pl.concat_str(_pieces(frame.columns)))
            objects.write_csv(lines, include_header=False, quote_style="never")
            file.write(lines.getbuffer())


def _pieces(names: list[str]) -> Iterator[pl.Expr]:
    for place, name in enumerate(names):
        yield pl.lit(("," if place else "{") + msgspec.json.encode(name).decode() + ":")
        yield pl.nth(place).cast(pl.String).fill_null("null")
    yield pl.lit("}")
