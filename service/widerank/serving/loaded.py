"""A loaded engine, with a count of the requests that are using it."""

from widerank.scheduling.warmup import WarmEngine


class Loaded:
    """The rollout owns each engine, and lends it out: `with loaded as engine`.

    Freeing an engine takes milliseconds, which its last request should not have to pay. So the
    rollout's thread drops a retired engine, once nobody has it on loan.
    """

    def __init__(self, engine: WarmEngine) -> None:
        self.engine = engine
        self._loans: list[None] = []  # Unlike a counter, a list can be changed from any thread.

    @property
    def in_use(self) -> bool:
        return bool(self._loans)

    def __enter__(self) -> WarmEngine:
        self._loans.append(None)
        return self.engine

    def __exit__(self, *_: object) -> None:
        self._loans.pop()
