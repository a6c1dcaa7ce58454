"""Checks feedback as a client sends it, and makes it lines for the log and events for signals."""

import random
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np
from msgspec import UNSET, Meta, UnsetType
from xxhash import xxh32_intdigest

from widerank.errors import RequestError, quoted
from widerank.features.contract import Contract
from widerank.features.spec import fold
from widerank.journal.records import FORMAT, SHOWN_EVENT, Reaction
from widerank.ranking.query import MAX_ID
from widerank.ranking.signals import request_time
from widerank.signals import event_log
from widerank.signals.admission import PERIOD
from widerank.signals.event_log import EVENT, FIRST_HEAD, IMPLIED_SHOWN, NO_AMOUNT, SHOWN, Batch
from widerank.signals.subjects import id_keys

_MOST_HEADS = NO_AMOUNT - FIRST_HEAD

_Id = Annotated[str, Meta(max_length=MAX_ID)] | int
_Name = Annotated[str, Meta(min_length=1, max_length=200)]


class Feedback(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    id: Annotated[_Id, Meta(description="The item's.")]
    user: Annotated[_Id | UnsetType | None, Meta(description="With it, signals move.")] = UNSET
    request_id: Annotated[_Name | None, Meta(description="The answer's, to label it.")] = None
    event: Annotated[_Name | None, Meta(description="`shown` or a head; else the first.")] = None
    label: Literal[0, 1] | bool | UnsetType = UNSET
    value: Annotated[float, Meta(ge=0, le=1e30, description="An amount.")] | None = None
    position: Annotated[int, Meta(ge=0, le=1_000_000, description="From 0.")] | None = None
    time: Annotated[float, Meta(ge=0, description="Unix time; else now.")] | None = None
    model: Annotated[_Name | None, Meta(description="The answer's, if it has one.")] = None


class Heads:
    """The events that clients may send: the heads of every version, so that none is refused
    during a rollout or after a rollback."""

    def __init__(self, live: Contract, others: Iterable[Contract]) -> None:
        contracts = [live, *others]
        self._amounts = {fold(name) for contract in contracts for name in contract.amounts}
        first, names = live.heads[0], dict[str, str]()
        for head in (head for contract in contracts for head in contract.heads):
            names.setdefault(fold(head), head)
        self.names = tuple(names.values())[:_MOST_HEADS]
        self._kinds = {fold(name): kind for kind, name in enumerate(self.names, FIRST_HEAD)}
        of_live = set(map(fold, live.heads))
        for name in (contract.heads[0] for contract in contracts):
            if fold(name) not in of_live and event_log.same_first_head(name, first):
                self._kinds[fold(name)] = FIRST_HEAD
        self._kinds[SHOWN_EVENT] = SHOWN

    def knows(self, event: str) -> bool:
        return fold(event) in self._kinds

    def kind(self, feedback: Feedback) -> int:
        """The kind of event in a `Batch` with these `names`. Raises if the fields do not fit."""
        event = feedback.event
        kind = FIRST_HEAD if event is None else self._kinds.get(event)
        if kind is None and (kind := self._kinds.get(fold(event or ""))) is None:
            known = ", ".join((SHOWN_EVENT, *self.names))
            raise RequestError(f"event: no version predicts {quoted(event)}; send one of {known}")
        if feedback.user is UNSET and feedback.request_id is None:
            raise RequestError("user: send it (null if there is none), or request_id, or both")
        has_label, has_value = feedback.label is not UNSET, feedback.value is not None
        if kind == SHOWN:
            if has_label or has_value:
                raise RequestError("event: `shown` takes no label or value; send the outcome apart")
        elif has_label and has_value:
            raise RequestError("value: send it or a label, not both")
        elif self._amounts and fold(self.name(kind)) in self._amounts:
            if not has_value:
                raise RequestError(f"value: {quoted(self.name(kind))} is an amount, and needs one")
        elif has_value:
            amounts = [name for name in self.names if fold(name) in self._amounts]
            remedy = f"send it in an event of its own, named {' or '.join(amounts)}"
            raise RequestError(
                f"value: {quoted(self.name(kind))} is no amount, so the value would be lost; "
                + (remedy if amounts else "leave it out")
            )
        return kind

    def name(self, kind: int) -> str:
        return self.names[kind - FIRST_HEAD] if kind >= FIRST_HEAD else SHOWN_EVENT


def prepared(
    sent: Sequence[Feedback], places: Sequence[int], heads: Heads, now: float
) -> tuple[list[Reaction], Batch]:
    """The feedback that names a request, and the events of that which names a user.

    `places` are their places in the client's list.
    """
    reactions = []
    users, items, rest = [], [], []
    for place, feedback in zip(places, sent, strict=True):
        try:
            kind = heads.kind(feedback)
        except RequestError as error:
            raise RequestError(f"[{place}].{error}") from None
        time = now if feedback.time is None else _seconds(feedback.time, now)
        positive = kind != SHOWN and feedback.label != 0 and feedback.value != 0
        if feedback.request_id is not None:
            event = heads.name(kind) if feedback.event else None
            reactions.append(_reaction(feedback, feedback.request_id, event, positive, time, now))
        if feedback.user is not UNSET:
            occasion = _occasion(feedback, place, now)
            kinds = [kind] if positive or kind == SHOWN else []
            if feedback.label is not UNSET:
                kinds.append(IMPLIED_SHOWN if positive else SHOWN)
            for kind in kinds or [NO_AMOUNT]:
                users.append(feedback.user)
                items.append(feedback.id)
                rest.append((0, 0, time, occasion, kind))
    events = np.array(rest, EVENT)
    events["user"], events["item"] = id_keys(users), id_keys(items)
    return reactions, Batch(event_log.FORMAT, now, heads.names, events.tobytes())


def _reaction(
    feedback: Feedback, request_id: str, event: str | None, positive: bool, time: float, now: float
) -> Reaction:
    return Reaction(
        FORMAT,
        now,
        request_id,
        feedback.id,
        int(positive),
        event,
        feedback.value,
        feedback.position,
        None if feedback.user is UNSET else feedback.user,
        None if feedback.time is None else time,
    )


def _seconds(time: float, now: float) -> float:
    """A time that is ahead of ours is in milliseconds or finer, or from a wrong clock."""
    return time if time <= now else min(request_time(time, 0), now)


def _occasion(feedback: Feedback, place: int, now: float) -> int:
    """What tells a repeat from another event of the same user, item and kind."""
    if feedback.request_id is not None:
        occasion = feedback.request_id
    elif feedback.user not in (None, ""):
        occasion = str(now // PERIOD if feedback.time is None else feedback.time)
    elif feedback.time is not None:
        # Two people without ids may see an item in the same second. A retry has the same list.
        occasion = f"{feedback.time} {place}"
    else:
        return random.getrandbits(32)
    return xxh32_intdigest(occasion.encode())
