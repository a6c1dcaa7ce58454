"""Finds the users in a line of the impression log, and takes forgotten ones out."""

from typing import Any

import msgspec
from msgspec import Raw

from widerank.features.forgotten import Forgotten

_USUAL_COLUMN = "user_id"
"""A version without a user id logs one all the same if it is given to `--collect`."""


class _Source(msgspec.Struct, gc=False):
    user_id: str | None


class AnswerOutline(msgspec.Struct, gc=False):
    """The parts of an `Answer` that say whose it is. The rest is skipped, which is quick."""

    format: int
    time: float
    request_id: str
    source: _Source
    ids: Raw
    context: dict[str, Raw]
    candidates: Raw

    @property
    def column(self) -> str:
        return self.source.user_id or _USUAL_COLUMN

    def user(self) -> object:
        """The request's. A candidate may name another."""
        raw = self.context.get(self.column)
        return None if raw is None else msgspec.json.decode(raw)

    def candidates_name_users(self) -> bool:
        return msgspec.json.encode(self.column) + b":" in bytes(self.candidates)


decode_outline = msgspec.json.Decoder(AnswerOutline).decode


def answer_without(line: bytes, forgotten: Forgotten) -> bytes:
    """The line, or nothing if it is wholly about forgotten users.

    Where candidates have different users, the others' stay. A forgotten user's candidate then
    keeps its item, score and position, and loses its user and every feature.
    """
    outline = decode_outline(line)
    is_theirs, column = outline.user() in forgotten, outline.column
    if not outline.candidates_name_users():
        return b"" if is_theirs else line
    answer: dict[str, Any] = msgspec.json.decode(line)
    candidates = answer["candidates"]
    places = [
        place
        for place, candidate in enumerate(candidates)
        if (candidate[column] in forgotten if column in candidate else is_theirs)
    ]
    if len(places) == len(candidates):
        return b""
    if not (places or is_theirs):
        return line
    for place in places:
        candidates[place] = {column: None}
        if answer["items"]:  # A candidate's user's stored values are logged among its item's.
            answer["items"][place] = {}
    if is_theirs:
        answer["context"][column], answer["user"] = None, {}
    return msgspec.json.encode(answer) + b"\n"
