"""Whether a column is a history: item ids in the order in which they happened."""

from collections.abc import Sequence

import numpy as np

from widerank.features.spec import Feature, Kind, Side, fold
from widerank.features.values import id_token, tokens
from widerank_export.formats.cells import Mask
from widerank_export.formats.table_file import TableFile
from widerank_export.schema.content.column import ENOUGH_VALUES, JUDGED_VALUES, InspectedColumn

_HISTORIES = {"history", "hist", "recent", "recently", "last", "latest", "seq", "sequence"}
_SETS = {"installed", "owned", "cart", "basket", "favorites", "favourites", "following", "set"}


def as_sequence(column: InspectedColumn) -> Feature | None:
    item_id = column.sample.log.roles.ids.get(Side.ITEM)
    named = column.given.of if column.given else None
    if item_id is None or fold(named or item_id) != fold(item_id):
        return None
    return column.feature(Kind.SEQUENCE, of=item_id)


def is_history(column: InspectedColumn, items: TableFile | None) -> bool:
    """Whether it lists item ids, in an order that means something."""
    item_id = column.sample.log.roles.ids.get(Side.ITEM)
    if not item_id or column.side is Side.ITEM or column.guess.objection or column.words & _SETS:
        return False
    separator = column.feature(Kind.SEQUENCE).separator
    lists = [tokens(text, separator) for text in column.texts]
    long = [parts for parts in lists if len(parts) > 2]
    if not long or np.mean([_is_sorted(parts) for parts in long]) > 0.9:
        return False
    ids = items.ids if items else column.sample.column(item_id)[0]
    known, listed = set(map(id_token, ids.texts)), [part for parts in lists for part in parts]
    # Codes of genres or tags may be small numbers, as the first items' ids are, but they are few.
    if np.mean([part in known for part in listed]) < 0.8 or len(set(listed)) < min(
        len(known) / 10, len(listed) / 4
    ):
        return False
    forwards, backwards = _slides(column, separator)
    repeats = np.mean([len(set(parts)) < len(parts) for parts in long]) > 0.05
    return not backwards and bool(forwards or repeats or column.words & _HISTORIES)


def _is_sorted(parts: Sequence[str]) -> bool:
    return list(parts) in (sorted(parts), sorted(parts, key=lambda part: (len(part), part)))


def _slides(column: InspectedColumn, separator: str) -> tuple[bool, bool]:
    """Whether a user's lists mostly grow at their end, and whether they do at their start."""
    if column.file or Side.USER not in column.sample.repeats:
        return False, False
    places = column.places()[column.sample.repeats[Side.USER].neighbours]
    changed: Mask = (places >= 0).all(0) & (places[0] != places[1])
    pairs = [
        [tokens(column.cells.texts[place], separator) for place in pair]
        for pair in places[:, changed].T[:JUDGED_VALUES].tolist()
    ]

    def slides(before: list[str], after: list[str]) -> bool:
        return any(before[at:] == after[: len(before) - at] for at in range(1, len(before) - 1))

    forwards = sum(slides(before, after) for before, after in pairs)
    backwards = sum(slides(before[::-1], after[::-1]) for before, after in pairs)
    least = max(ENOUGH_VALUES, len(pairs) / 4)
    return forwards >= least, backwards >= least and backwards > forwards
