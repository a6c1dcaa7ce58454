"""What was made of a log, for people to check."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Column, Table

from widerank.features.encoder import Field
from widerank.features.spec import Kind, Side
from widerank.signals.words import duration
from widerank_export.dataset.prepare import Prepared
from widerank_export.messages import literal, print_lines, printable
from widerank_export.schema.kinds import RAW_TIME
from widerank_export.schema.names import may_be_id
from widerank_export.schema.shown_lists import may_be_position


def print_summary(data: Prepared, console: Console) -> None:
    table = Table(
        Column("column", overflow="fold"),
        "kind",
        "side",
        Column("distinct", justify="right"),
        "",
        box=None,
        pad_edge=False,
    )
    for name, field in data.encoder.fields.items():
        kind, side, distinct = field.feature.kind, field.feature.side, f"{data.distinct[name]:,}"
        table.add_row(*map(literal, (name, kind, side, distinct, describe(data, field))))
    for name, reason in data.encoder.spec.left_out.items():
        if name not in data.encoder.derived:  # A logged signal is derived again, and listed below.
            style = None if name in data.leaks else "dim"
            table.add_row(*map(literal, (name, "left out", "", "", reason)), style=style)
    for name, field in data.encoder.derived.items() if data.signals else ():
        assert data.signals
        words = data.signals.definition.in_words(name)
        table.add_row(*map(literal, (name, field.feature.kind, field.feature.side, "", words)))
    console.print(table)
    lines = list(_size_lines(data))
    if data.leaks:
        lines.append(
            f"Left out as outcomes, which a request cannot know: {', '.join(data.leaks)}. "
            "To keep one, set allow_leak = true for it under [features] in a config."
        )
    lines += [*data.log.roles.notes, *data.log.notes(), *data.notes]
    lines += [*_id_hints(data), *_time_hint(data), *_position_hint(data)]
    if data.signals and data.signals.definition.counters:
        spans = ", ".join(map(duration, data.signals.definition.half_lives))
        lines.append(f"Signals count with half-lives of {spans}.")
    logged = [name for name in data.encoder.fields if any(name in s for s in data.log.sources)]
    for source in data.log.sources:
        lacking = [
            name
            for name in logged
            if name not in source and data.encoder.fields[name].feature.side not in data.tables
        ]
        if lacking:
            lines.append(absence_note(source.path, lacking))
    print_lines(console, lines)


def _size_lines(data: Prepared) -> Iterator[str]:
    train, heads = data.train, data.encoder.spec.outcomes
    share = "" if heads else f", {train.labels.mean():.1%} of them positive"
    yield f"{len(train):,} rows train{share}; {len(data.valid):,} validate ({data.log.split})."
    for place, head in enumerate(heads):
        outcomes = train.column(place)
        known = outcomes[~np.isnan(outcomes)]
        mean, positive = known.mean(dtype=np.float64), (known > 0).mean()
        facts = [f"{positive:.2%} positive"]
        if head.is_amount:
            facts = [f"an amount with the mean {mean:,.6g}", f"{positive:.2%} above 0"]
        if len(known) < len(train):
            facts.append(f"unknown in {len(train) - len(known):,} rows")
        if head.follows:
            facts.append(f"happens only with {head.follows}, and is predicted over all rows")
        yield f"Head {head.name}: {', '.join(facts)}."


def _id_hints(data: Prepared) -> Iterator[str]:
    spec = data.encoder.spec
    for side in (Side.USER, Side.ITEM):
        if spec.id_column(side) is None:
            names = [feature.name for feature in spec.features if may_be_id(feature.name, side)]
            guess = f"--{side}-id {shlex.quote(names[0])}" if names else f"it as --{side}-id"
            yield f"No {side} id: if a column names the {side}, pass {guess}."


def _time_hint(data: Prepared) -> Iterator[str]:
    times = [name for name, reason in data.encoder.spec.left_out.items() if reason == RAW_TIME]
    if times and data.log.roles.time is None:
        yield f"No time: to validate on the latest rows, pass --time {shlex.quote(times[0])}."


def _position_hint(data: Prepared) -> Iterator[str]:
    """For positions that the rows do not bear out, as in a log that keeps a sample of each list."""
    spec = data.encoder.spec
    for feature in () if spec.position else spec.features:
        is_stored = feature.side in (Side.USER, Side.ITEM) and spec.id_column(feature.side)
        if may_be_position(feature.name) and feature.kind is Kind.NUMBER and not is_stored:
            yield (
                f"{feature.name} is a feature, so requests must send it. If it is where the item "
                f"was shown, pass --position {shlex.quote(feature.name)}."
            )


def describe(data: Prepared, field: Field) -> str:
    """What the encoder keeps of a feature."""
    feature = field.feature
    notes = field.codec.summary(data.distinct[feature.name])
    if feature.name == data.encoder.spec.id_column(feature.side):
        notes.insert(0, f"the {feature.side} id")
    return ", ".join(notes)


def absence_note(path: Path, names: Iterable[str]) -> str:
    return printable(f"{path} has no {', '.join(names)}: missing in all its rows.")
