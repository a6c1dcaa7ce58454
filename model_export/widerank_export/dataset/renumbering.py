"""Follows a feature's codes from one version to the next, in which some may have expired."""

import numpy as np
from numpy.typing import NDArray

from widerank.features.encoder import Field
from widerank.features.spec import FIRST_KNOWN

DROPPED = -1

Renumbering = NDArray[np.int64]
"""The new code for each old one, or `DROPPED` where its token has expired."""


def renumbering(old: Field, new: Field) -> Renumbering:
    if not old.codec.has_vocabulary:
        return np.arange(old.codec.size)
    codes = {token: code for code, token in enumerate(new.codec.vocabulary.tokens, FIRST_KNOWN)}
    moved = (codes.get(token, DROPPED) for token in old.codec.vocabulary.tokens)
    return np.array([*range(FIRST_KNOWN), *moved], np.int64)
