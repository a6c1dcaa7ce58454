"""Which versions and policies take traffic."""

from typing import Annotated, Self

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from widerank.errors import RepositoryError

_Number = Annotated[int, msgspec.Meta(ge=1, lt=1 << 62)]
_Share = Annotated[float, msgspec.Meta(gt=0, le=1)]


def _is_drawn(user_id: str, seed: int, share: float) -> bool:
    """The same on every host. Raising the share only adds users; each seed draws anew."""
    return xxh3_64_intdigest(user_id.encode(errors="surrogatepass"), seed=seed) < share * 2**64


class Canary(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    version: _Number
    share: _Share
    copy_of: _Number | None = None
    """As in the version's manifest. A copy takes the same users as its original."""

    def takes(self, user_id: str) -> bool:
        return _is_drawn(user_id, self.copy_of or self.version, self.share)


class PolicyCanary(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    policy: _Number
    share: _Share

    def takes(self, user_id: str) -> bool:
        """No version has this seed, so the draw is independent of any version's."""
        return _is_drawn(user_id, 1 << 63 | self.policy, self.share)


class Routing(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    live: _Number | None = None
    history: tuple[_Number, ...] = ()
    """The versions that were live before, oldest first."""
    canary: Canary | None = None
    shadow: _Number | None = None
    policy: _Number | None = None
    policy_canary: PolicyCanary | None = None

    def roles(self) -> dict[str, int]:
        """The versions that servers load, the live one first."""
        canary = self.canary.version if self.canary else None
        roles = {"live": self.live, "canary": canary, "shadow": self.shadow}
        return {role: version for role, version in roles.items() if version}

    def policies(self) -> list[int]:
        """Those in force. Every version that has a role must be able to rank by each of them."""
        canary = self.policy_canary.policy if self.policy_canary else None
        return [number for number in (self.policy, canary) if number]

    def checksum(self, created: str = "") -> int:
        """Of all that decides what is served. The time at which the live version was `created`
        tells this routing from the same one in another repository."""
        return xxh32_intdigest(msgspec.json.encode([replace(self, history=()), created])) + 1

    def with_policy(self, number: int) -> Self:
        ends = self.policy_canary and self.policy_canary.policy == number
        return replace(self, policy=number, policy_canary=None if ends else self.policy_canary)

    def promoted(self, version: int) -> Self:
        earlier = () if self.live in (None, version) else (self.live,)
        return self._with_live(version, (*self.history, *filter(None, earlier)))

    def rolled_back(self) -> Self:
        if not self.history:
            raise RepositoryError(
                "no version that was live before is left; choose one with `widerank models promote`"
            )
        return self._with_live(self.history[-1], self.history[:-1])

    def without(self, version: int) -> Self:
        """With a version struck from the history."""
        return self._with_live(
            self.live, tuple(number for number in self.history if number != version)
        )

    def _with_live(self, live: int | None, history: tuple[int, ...]) -> Self:
        while history and history[-1] == live:  # A rollback must change something.
            history = history[:-1]
        return replace(
            self,
            live=live,
            history=history,
            canary=None if self.canary and self.canary.version == live else self.canary,
            shadow=None if self.shadow == live else self.shadow,
        )
