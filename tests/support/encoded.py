"""A small encoder and random rows for it, for tests that need no log."""

import numpy as np

from widerank.features.contract import blank
from widerank.features.encoder import Encoder
from widerank.features.spec import LOG_SIDES, Feature, Kind, Spec
from widerank.features.vocabulary import Vocabulary


def small_encoder(sides=LOG_SIDES):
    """A category, a number and a list on each of `sides`."""
    features = [
        feature
        for side in sides
        for feature in (
            Feature(f"{side}_category", Kind.CATEGORY, side),
            Feature(f"{side}_number", Kind.NUMBER, side, edges=(-1.0, 0.0, 2.5, 1e6)),
            Feature(f"{side}_list", Kind.MULTI, side, width=4),
        )
    ]
    tokens = [f"v{index}" for index in range(30)]
    vocabularies = {each.name: Vocabulary.of(tokens) for each in features if not each.edges}
    return Encoder(Spec(tuple(features), "label"), vocabularies)


def random_rows(encoder, count, seed=0):
    random = np.random.default_rng(seed)
    rows = encoder.rows(blank(encoder.inputs, count))
    for field in encoder.fields.values():
        codes = random.integers(field.codec.size, size=(count, field.feature.width))
        codes[np.arange(field.feature.width) >= random.integers(5, size=(count, 1))] = 0
        field.of(rows)[:] = -np.sort(-codes)
    return rows
