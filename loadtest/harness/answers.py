"""The part of an answer that widerank and its peers have in common."""

import msgspec


class Item(msgspec.Struct, gc=False):
    id: str | int
    score: float | None


class Answer(msgspec.Struct, gc=False):
    items: list[Item]
    scored: int
    degraded: list[str]

    def kept(self, truth: "Answer", top: int = 10) -> float:
        """The share of `truth`'s best items that are among this answer's."""
        best = {item.id for item in truth.items[:top]}
        return len(best.intersection(item.id for item in self.items[:top])) / len(best)

    def largest_difference(self, truth: "Answer") -> float:
        """In any item's score, or in the score at any place, so that order counts too."""
        scores = {item.id: item.score for item in truth.items}
        return max(
            max(abs(own.score - scores[own.id]), abs(own.score - true.score))
            for own, true in zip(self.items, truth.items, strict=True)
        )
