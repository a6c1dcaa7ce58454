"""Counts feedback by whether its user is in a canary, for a first look at how the canary does."""

import asyncio
from collections.abc import Sequence

import numpy as np
from prometheus_client import Counter

from widerank.features.values import id_token
from widerank.journal.records import SHOWN_EVENT
from widerank.repository.routing import Canary, PolicyCanary
from widerank.serving.feedback import Feedback
from widerank.serving.routes import Routes
from widerank.signals.event_log import FIRST_HEAD, Batch
from widerank.signals.keyed_rows import Keys
from widerank.signals.subjects import id_keys
from widerank.telemetry.metrics import BY_VERSION, PER_VERSION

_AT_ONCE = 256  # Users, between which other requests have a turn.

_EVENTS = Counter(
    "widerank_canary_events",
    "Feedback that came while this version or policy was a canary, from its users and from others.",
    ["group", "event", "policy", *BY_VERSION],
)
PER_VERSION.append(_EVENTS)


async def count_canary_events(
    model_name: str, routes: Routes, sent: Sequence[Feedback], batches: Sequence[Batch]
) -> None:
    """`batches` are the events of what was `sent`."""
    routing = routes.routing()
    canaries: list[Canary | PolicyCanary] = [
        canary for canary in (routing.canary, routing.policy_canary) if canary
    ]
    # Without a user id, each request is drawn at random, so no user belongs to a canary.
    if not canaries or routes.live.engine.version.manifest.spec.user_id is None:
        return
    users = list({feedback.user for feedback in sent if isinstance(feedback.user, str | int)})
    events = np.concatenate([batch.array() for batch in batches])
    # Visitors without an id never get a canary. Counting them would make the groups unlike.
    events = events[events["user"] != 0]
    names = [SHOWN_EVENT] * FIRST_HEAD + list(batches[0].heads)
    for canary in canaries:
        policy, version = (
            ("", canary.version) if isinstance(canary, Canary) else (canary.policy, "")
        )
        taken = np.isin(events["user"], await _taken(canary, users))
        for group, kinds in (("canary", events["kind"][taken]), ("others", events["kind"][~taken])):
            for name, count in zip(names, np.bincount(kinds).tolist(), strict=False):
                _EVENTS.labels(group, name, policy, model_name, version).inc(count)


async def _taken(canary: Canary | PolicyCanary, users: Sequence[object]) -> Keys:
    keys = [id_keys([])]
    for start in range(0, len(users), _AT_ONCE):
        await asyncio.sleep(0)
        tokens = filter(None, map(id_token, users[start : start + _AT_ONCE]))
        keys.append(id_keys([token for token in tokens if canary.takes(token)]))
    return np.concatenate(keys)
