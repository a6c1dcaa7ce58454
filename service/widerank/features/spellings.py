"""Other spellings of a vocabulary's tokens, which must find the same codes."""

import re
from collections.abc import Sequence
from itertools import count
from unicodedata import is_normalized

import numpy as np

from widerank.features.arrays import Texts
from widerank.features.index import DictIndex
from widerank.features.spec import FIRST_KNOWN
from widerank.features.values import BOOLEAN_PAIRS, BOOLEANS, MISSING_NUMBERS, normal_form
from widerank.pacing import yield_to_requests

MOST_BOOLEAN_TOKENS = 16

_TOKENS_AT_ONCE = 1 << 13
_FLOAT_ENDING = re.compile(r"\.0*$", re.MULTILINE)


def boolean_index(tokens: Sequence[str]) -> DictIndex | None:
    """If the tokens are booleans, their codes under every spelling of true and false.

    A short word counts only beside its opposite, so `F` is false beside `T` but not beside `M`,
    and `NO` alone is Norway. Where a log mixed spellings, all share the first one's code.
    """
    words = {token.lower() for token in tokens} - MISSING_NUMBERS
    paired = {word for pair in BOOLEAN_PAIRS if words.issuperset(pair) for word in pair}
    if not words or not words <= paired | {"true", "false"}:
        return None
    index = DictIndex(zip(tokens, count(FIRST_KNOWN)))
    for truth in (True, False):
        if meant := [token for token in tokens if BOOLEANS.get(token.lower()) is truth]:
            spellings = [word for word in BOOLEANS if BOOLEANS[word] is truth]
            cased = [case(word) for word in spellings for case in (str.lower, str.upper, str.title)]
            index.update(dict.fromkeys([truth, *meant, *cased], index[meant[0]]))
    return index


def in_normal_form(stored: Texts) -> list[str] | None:
    """The tokens of a stored vocabulary in normal form, or None if none needs to change.

    A version of format 1 may hold `101.0` or decomposed Unicode. If it also holds the normal form,
    both stay as they are, since each has its own weights.
    """
    if not (other := other_spellings(stored)):
        return None
    tokens = list(stored)
    taken, changed = set(tokens), False
    for place, normal in other.items():
        if normal not in taken:
            taken.add(normal)
            tokens[place], changed = normal, True
    return tokens if changed else None


def other_spellings(tokens: Texts) -> dict[int, str]:
    """By place, the normal form of each token that is spelt otherwise."""
    found = {}
    for start in range(0, len(tokens), _TOKENS_AT_ONCE):
        offsets = tokens.offsets[start : start + _TOKENS_AT_ONCE + 1]
        piece = Texts(tokens.data[offsets[0] : offsets[-1]], offsets - offsets[0])
        for place, token in enumerate(piece if _may_need_respelling(piece) else (), start):
            if place % 256 == 0:
                yield_to_requests()
            if (normal := normal_form(token)) != token:
                found[place] = normal
        yield_to_requests()
    return found


def _may_need_respelling(piece: Texts) -> bool:
    """Looks at the tokens' bytes all at once, which is many times faster than at each token."""
    data = piece.data.tobytes()
    if data.isascii() and b"." not in data:
        return False
    lines = np.insert(piece.data, piece.offsets[1:], ord("\n")).tobytes().decode()
    return bool(_FLOAT_ENDING.search(lines)) or not is_normalized("NFC", lines)
