"""The part of an answer that widerank and its peers have in common."""

import msgspec
import numpy as np


class Item(msgspec.Struct, gc=False):
    id: str | int
    score: float | None


class Answer(msgspec.Struct, gc=False):
    items: list[Item]
    scored: int
    degraded: list[str]

    @staticmethod
    def of(content: bytes) -> "Answer":
        """From either API. Of an answer of `/v2` it keeps the ten best rows, by their numbers."""
        if not content.startswith(b'{"model_name"'):
            return msgspec.json.decode(content, type=Answer)
        answer = msgspec.json.decode(content)
        scores, parameters = np.array(answer["outputs"][0]["data"]), answer["parameters"]
        best = (-scores).argsort(kind="stable")[:10].tolist()
        degraded = list(filter(None, parameters["degraded"].split(",")))
        return Answer([Item(row, scores[row]) for row in best], parameters["scored"], degraded)

    def kept(self, truth: "Answer", top: int = 10) -> float:
        """The share of `truth`'s best items that are among this answer's."""
        best = {item.id for item in truth.items[:top]}
        return len(best.intersection(item.id for item in self.items[:top])) / len(best)

    def largest_difference(self, truth: "Answer") -> float:
        """In any item's score, or in the score at any place, so that order counts too."""
        scores = {item.id: item.score for item in truth.items}
        return max(
            max(abs(item.score - scores[item.id]), abs(item.score - true.score))
            for item, true in zip(self.items, truth.items, strict=True)
        )
