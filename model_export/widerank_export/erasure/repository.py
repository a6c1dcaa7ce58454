"""Routes a repository's traffic to copies of its versions that lack the forgotten users."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from widerank.errors import RepositoryError
from widerank.features.forgotten import Forgotten
from widerank.ranking.engine import Engine, EngineOptions
from widerank.repository.repository import Repository
from widerank.repository.routing import Routing
from widerank.repository.version import Version
from widerank.scratch import scratch_folder
from widerank_export.erasure.version import write_without


@dataclass
class ErasedVersions:
    copies: dict[int, int] = field(default_factory=dict)
    """By the number of each version that was replaced, that of its copy."""
    holding: list[int] = field(default_factory=list)
    """Every version that still holds a forgotten user, those that were replaced included."""
    unreadable: list[int] = field(default_factory=list)
    still_known: list[int] = field(default_factory=list)
    """Copies whose graphs tell a forgotten user's code from an unknown one."""


def roles(routing: Routing) -> dict[str, int]:
    """With the version that a rollback would return to."""
    previous = {"previous": routing.history[-1]} if routing.history else {}
    return routing.roles() | previous


def erase_versions(repository: Repository, forgotten: Forgotten) -> ErasedVersions:
    """Versions that hold the users and get no copy leave the history, so that no rollback
    returns to one."""
    erased, checked, live = ErasedVersions(), set[int](), repository.routing().live
    repository.sweep_all()
    # Another command may add or promote a version meanwhile.
    while True:
        for number in sorted(set(repository.versions()) - checked):
            checked.add(number)
            try:
                erased.holding += [number] * repository.open(number).holds(forgotten)
            except RepositoryError:
                if number == live:
                    raise
                erased.unreadable.append(number)
        routing = repository.routing()
        for number in sorted(roles(routing).values()):
            if number in erased.holding and number not in erased.copies:
                erased.copies[number] = _copy(repository, number, forgotten, erased)
                checked.add(erased.copies[number])
        with repository.lock():
            if repository.routing() == routing and checked.issuperset(repository.versions()):
                if (changed := _rerouted(routing, erased)) != routing:
                    repository.reroute(lambda _, changed=changed: changed)  # type: ignore[misc]
                return erased


def erase_from_draft(repository: Repository, draft: Path) -> None:
    """For a sealed draft that may hold forgotten users: an imported model, or one whose training
    began before they were forgotten. The repository's lock must be held."""
    forgotten = repository.forgotten()
    if forgotten and (version := Version.open(draft)).holds(forgotten):
        with scratch_folder() as scratch:
            write_without(version, forgotten, scratch / "copy")
            shutil.rmtree(draft)
            shutil.copytree(scratch / "copy", draft)


def _copy(repository: Repository, number: int, forgotten: Forgotten, erased: ErasedVersions) -> int:
    with repository.draft() as draft:
        is_complete = write_without(repository.open(number), forgotten, draft)
        Engine(Version.open(draft), EngineOptions())  # A dry run, as a server loads it.
        copy = repository.add(draft)
    erased.still_known += [copy] * (not is_complete)
    return copy


def _rerouted(routing: Routing, erased: ErasedVersions) -> Routing:
    def now(number: int) -> int:
        return erased.copies.get(number, number)

    history = tuple(now(old) for old in routing.history if now(old) not in erased.holding)
    if (canary := routing.canary) and canary.version in erased.copies:
        original = canary.copy_of or canary.version
        canary = replace(canary, version=now(canary.version), copy_of=original)
    live, shadow = (number and now(number) for number in (routing.live, routing.shadow))
    return replace(routing, live=live, history=history, canary=canary, shadow=shadow)
