"""Which versions take traffic."""

import msgspec


class Canary(msgspec.Struct, frozen=True):
    version: int
    share: float


class Routing(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    live: int | None = None
    history: tuple[int, ...] = ()
    """The versions that were live before, oldest first."""
    canary: Canary | None = None
    shadow: int | None = None

    def promoted(self, version: int) -> "Routing":
        earlier = () if self.live in (None, version) else (self.live,)
        return Routing(
            live=version,
            history=(*self.history, *filter(None, earlier)),
            canary=None if self.canary and self.canary.version == version else self.canary,
            shadow=None if self.shadow == version else self.shadow,
        )
