"""Which version and which policy a request gets."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

from widerank.ranking.engine import Engine
from widerank.repository.policy import Policy
from widerank.repository.routing import Canary, PolicyCanary, Routing
from widerank.serving.loaded import Loaded


@dataclass(frozen=True)
class Routes:
    """Replaced whole, so that a request never sees half of a change."""

    live: Loaded
    canary: tuple[Loaded, Canary] | None = None
    shadow: Loaded | None = None
    policy: Policy | None = None
    policy_canary: tuple[Policy, PolicyCanary] | None = None

    def version_for(self, context: Mapping[str, object]) -> Loaded:
        canary = self.canary
        return canary[0] if canary and self._is_in(canary[1], context) else self.live

    def policy_for(self, context: Mapping[str, object]) -> Policy | None:
        canary = self.policy_canary
        return canary[0] if canary and self._is_in(canary[1], context) else self.policy

    def policies(self) -> list[Policy]:
        canary = self.policy_canary[0] if self.policy_canary else None
        return [policy for policy in (self.policy, canary) if policy]

    def loaded(self) -> dict[int, Loaded]:
        roles = (self.live, self.canary[0] if self.canary else None, self.shadow)
        return {loaded.engine.number: loaded for loaded in roles if loaded}

    def engines(self) -> dict[int, Engine]:
        return {number: loaded.engine for number, loaded in self.loaded().items()}

    def routing(self) -> Routing:
        return Routing(
            self.live.engine.number,
            canary=self.canary[1] if self.canary else None,
            shadow=self.shadow.engine.number if self.shadow else None,
            policy=self.policy.number if self.policy else None,
            policy_canary=self.policy_canary[1] if self.policy_canary else None,
        )

    def _is_in(self, canary: Canary | PolicyCanary, context: Mapping[str, object]) -> bool:
        if self.live.engine.version.manifest.spec.user_id is None:
            return random.random() < canary.share
        user = self.live.engine.assembler.user_id(context)
        return user is not None and canary.takes(user)
