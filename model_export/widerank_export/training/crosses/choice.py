"""Which crosses a model gets: those that it inherits, those of its config, and those found."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches

import numpy as np
from rich.console import Console

from widerank.errors import InputError, quoted
from widerank.features.crosses import Keys
from widerank.features.encoder import Encoder
from widerank.features.spec import fold
from widerank_export.dataset.prepare import Prepared
from widerank_export.messages import counted, print_lines
from widerank_export.training.crosses.pairs import PairWeights, repeated_pairs
from widerank_export.training.crosses.search import MOST_FOUND, search_crosses
from widerank_export.training.settings import Pair, Settings
from widerank_export.training.workers import Workers


def choose_crosses(
    data: Prepared,
    settings: Settings,
    inherited: Mapping[Pair, Keys] | None,
    workers: Workers,
    console: Console,
) -> PairWeights:
    """Untrained weights for the chosen crosses. `inherited` is None unless the start is warm."""
    # A warm start keeps to its crosses, or each generation would add more.
    searches = settings.searches() and inherited is None
    encoder, heads, inherited = data.encoder, data.train.heads, inherited or {}
    forbidden = resolve(settings.forbid_crosses, encoder)
    pairs = resolve([*inherited, *settings.crosses], encoder)
    pairs = [pair for pair in pairs if pair not in forbidden]
    for pair in pairs:
        _announce(console, pair, "inherited" if pair in inherited else "from the config")
    if searches and workers.is_leader:
        with console.status("Searching for crosses"):
            given = len(pairs)
            for place, head in enumerate(heads):
                # Each further head may add one more, so the first cannot take them all.
                most = given + MOST_FOUND + place - len(pairs)
                about = f" of {head.name}" if len(heads) > 1 else ""
                for found in search_crosses(
                    data.train, encoder, tuple(pairs), forbidden, place, most
                ):
                    gain = f"held-out log loss{about} −{found.gain:.2%}"
                    _announce(console, found.pair, f"{gain}, {_cost(found.lookups)}")
                    pairs.append(found.pair)
        if not pairs:
            console.print("No cross gains enough on held-out rows to be worth serving.")
    crosses = []
    for pair in workers.broadcast_value(pairs):
        left, right = (encoder.fields[name] for name in pair)
        kept = inherited.get(pair, np.empty(0, np.int64))
        crosses.append((left, right, repeated_pairs(left, right, data.train, kept)))
    return PairWeights(crosses, len(heads))


def announce_dropped(pairs: PairWeights, console: Console) -> None:
    """After training: a line for each cross that will not be served."""
    served = [(cross.left, cross.right) for cross in pairs.served()]
    for left, right, _ in pairs.crosses:
        if (left, right) not in served:
            pair = left.feature.name, right.feature.name
            _announce(console, pair, "left out, since its weights came to nothing")


def resolve(pairs: Iterable[Pair], encoder: Encoder) -> list[Pair]:
    """Pairs as a config names them, spelt and ordered as the encoder has them."""
    names = {fold(name): name for name in encoder.fields}
    order = list(encoder.fields)
    resolved = []
    for pair in pairs:
        if unknown := [name for name in pair if fold(name) not in names]:
            (near,) = get_close_matches(fold(unknown[0]), names, 1, cutoff=0)
            raise InputError(
                f"a cross names {quoted(unknown[0])}, which is not a feature; "
                f"did you mean {quoted(names[near])}?"
            )
        left, right = sorted((names[fold(name)] for name in pair), key=order.index)
        if left == right:
            raise InputError(f"a cross names {quoted(left)} twice; give two different features")
        for field in (encoder.fields[left], encoder.fields[right]):
            if not field.codec.can_be_crossed:
                raise InputError(
                    f"a cross names {quoted(field.feature.name)}, which is a {field.feature.kind}; "
                    "only categories, lists and numbers can be crossed"
                )
        resolved.append((left, right))
    return list(dict.fromkeys(resolved))


def _cost(lookups: float) -> str:
    if not lookups:
        return "looked up once a request"
    return f"{counted(max(1, round(lookups)), 'lookup')} a candidate"


def _announce(console: Console, pair: Pair, reason: str) -> None:
    print_lines(console, [f"Cross {pair[0]} × {pair[1]}: {reason}"])
