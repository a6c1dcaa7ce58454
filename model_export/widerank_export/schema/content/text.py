"""Whether a column is free text."""

from functools import partial

import numpy as np

from widerank.features.kinds.text import UNSPACED
from widerank.features.spec import Kind, Side
from widerank_export.formats.cells import share_matching
from widerank_export.schema.content.column import ENOUGH_VALUES, InspectedColumn
from widerank_export.schema.kinds import FREE_TEXT, PROSE

_TITLES = {"title", "subtitle", "headline", "description", "abstract", "caption", "synopsis"}
_PERSONAL = {"name", "fullname", "address", "street", "email"}
QUERY_WORDS = {"query", "q", "search", "searchterm", "prompt", "question"}


def is_text(column: InspectedColumn) -> bool:
    if column.side is Side.USER and column.words & _PERSONAL:
        return False
    if column.guess.objection == FREE_TEXT:
        return True
    texts = column.texts
    if len(texts) < ENOUGH_VALUES or column.guess.kind is Kind.NUMBER or "id" in column.words:
        return False
    share = partial(share_matching, texts)
    is_unique = len(column.cells.texts) >= column.guess.owners / 2
    if share(r"^[\[{]") > 0.5:
        return False
    if column.side is Side.IMPRESSION and Side.USER in column.sample.ids:
        # A request's text repeats in all its rows, so count each value once for each user. A
        # category then still repeats, and free text does not.
        pairs = np.stack([column.places(), column.sample.ids[Side.USER]])
        is_unique = len(column.cells.texts) >= np.unique(pairs, axis=1).shape[1] / 2
        if is_unique and column.guess.kind is Kind.CATEGORY and share(PROSE) > 0.5:
            return True
    if column.words & QUERY_WORDS or (column.words & _TITLES and is_unique):
        return share(rf"\p{{L}}\S*\s|[{UNSPACED}]|^\p{{L}}+$") > 0.5
    return is_unique and column.guess.kind is Kind.CATEGORY and share(f"[{UNSPACED}]{{6}}") > 0.5
