import sys
from collections.abc import Callable
from pathlib import Path
from shlex import quote
from typing import Annotated

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.table import Table
from typer import Argument, Option

from widerank.commands import new_app
from widerank.commands.options import check_share
from widerank.commands.policy import policy
from widerank.commands.wait import DEFAULT_SECONDS, Servers, Wait, WaitSeconds
from widerank.errors import InputError, RepositoryError
from widerank.repository.manifest import FILE_NAME
from widerank.repository.repository import DamagedRoutingError, Repository
from widerank.repository.routing import Canary, Routing
from widerank.repository.verdict import Verdict

app = new_app(
    name="models",
    help="List versions, and choose which take traffic. Running servers follow by themselves.",
    no_args_is_help=True,
)

Models = Annotated[Path, Argument(metavar="MODELS", help="A model repository: a folder or a URL.")]
Number = Annotated[int | None, Argument(metavar="VERSION", min=1, help="As `list` shows it.")]
Off = Annotated[bool, Option("--off", help="End it.")]


class Listed(msgspec.Struct):
    version: int
    roles: list[str]
    label: str | None = None
    positive: str | None = None
    heads: tuple[str, ...] = ()
    model: str | None = None
    precision: str | None = None
    created: str | None = None
    metrics: dict[str, float | None] = {}
    verdict: Verdict | None = None
    error: str | None = None


@app.command("list")
def list_versions(
    models: Models, as_json: Annotated[bool, Option("--json", help="For scripts.")] = False
) -> None:
    """Show every version: its role, its label, its validation metrics and the gate's verdict."""
    repository = _repository(models)
    try:
        routing = repository.routing()
    except DamagedRoutingError as error:  # Its remedy needs a version from this list.
        routing = Routing()
        print(f"warning: {error}", file=sys.stderr)
    numbers = repository.versions()
    versions = [_listed(repository, number, routing) for number in numbers]
    for role, number in routing.roles().items():
        if number not in numbers:
            remedy = "restore its folder, or route to another"
            print(f"warning: the {role} version, {number}, is missing; {remedy}", file=sys.stderr)
    if as_json:
        print(msgspec.json.encode(versions).decode())
        return
    titles = "version", "role", "label", "model", "precision", "auc", "logloss", "verdict"
    table = Table(*titles, "created (UTC)", box=None)
    for listed in versions:
        table.add_row(*_cells(listed, routing))
    # A terminal wraps a long line, where rich would cut its cells short.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
    for listed in versions:
        if listed.error:
            print(listed.error)
        elif listed.verdict and listed.verdict.failed:
            print(_escaped(f"Version {listed.version} was held back: {listed.verdict.reason}."))


def _cells(listed: Listed, routing: Routing) -> list[str | None]:
    share = f"canary {routing.canary.share * 100:g}%" if routing.canary else ""
    figures = (listed.metrics.get(name) for name in ("auc", "logloss"))
    label = " ".join(filter(None, (listed.label, listed.positive)))
    verdict = "-"
    if listed.verdict:
        verdict = f"held: {listed.verdict.failed}" if listed.verdict.failed else "passed"
    return [
        str(listed.version),
        ", ".join(share if role == "canary" else role for role in listed.roles),
        _escaped(", ".join([label, *listed.heads[1:]])),
        listed.model or "unreadable",
        listed.precision,
        *("-" if figure is None else f"{figure:.4f}" for figure in figures),
        verdict,
        (listed.created or "")[:16].replace("T", " "),
    ]


def _escaped(text: str) -> str:
    """Text from a log must not drive the terminal."""
    return text if text.isprintable() else repr(text)


@app.command()
def promote(
    models: Models, version: Number = None, wait: Wait = None, wait_s: WaitSeconds = DEFAULT_SECONDS
) -> None:
    """Make a version live, even one that was held back. Default: the canary, else the newest."""
    repository, servers = _repository(models), Servers(wait, wait_s)
    number = version or repository.routing().roles().get("canary") or repository.newest()
    _route(repository, "live", lambda routing: routing.promoted(number), repair=bool(version))
    print(f"Version {number} is live.")
    servers.wait_for(repository)


@app.command()
def rollback(models: Models, wait: Wait = None, wait_s: WaitSeconds = DEFAULT_SECONDS) -> None:
    """Return to the version that was live before. Run it again to go further back."""
    repository, servers = _repository(models), Servers(wait, wait_s)
    routing = _route(repository, "live", Routing.rolled_back)
    print(f"Version {routing.live} is live.")
    servers.wait_for(repository)


@app.command()
def canary(
    models: Models,
    version: Number = None,
    share: Annotated[float, Option(help="Of users, over 0 and up to 1.")] = 0.05,
    off: Off = False,
    wait: Wait = None,
    wait_s: WaitSeconds = DEFAULT_SECONDS,
) -> None:
    """Send a share of users to a version. They are the same users on every replica."""
    check_share(share)
    repository, servers = _repository(models), Servers(wait, wait_s)

    def change(routing: Routing) -> Routing:
        if not (number := _beside_live(repository, version, off)):
            return replace(routing, canary=None)
        return replace(routing, canary=Canary(number, share, repository.manifest(number).copy_of))

    _route(repository, "canary", change)
    print("There is no canary." if off else f"Version {version} takes {share * 100:g}% of users.")
    if version and (verdict := repository.manifest(version).verdict) and verdict.failed:
        print(_escaped(f"It was held back: {verdict.reason}."))
    servers.wait_for(repository)


@app.command()
def shadow(
    models: Models,
    version: Number = None,
    off: Off = False,
    wait: Wait = None,
    wait_s: WaitSeconds = DEFAULT_SECONDS,
) -> None:
    """Score requests with a version too. It uses spare capacity; /metrics shows how it agrees."""
    repository, servers = _repository(models), Servers(wait, wait_s)
    _route(
        repository,
        "shadow",
        lambda routing: replace(routing, shadow=_beside_live(repository, version, off)),
    )
    print("There is no shadow." if off else f"Version {version} shadows the live one.")
    servers.wait_for(repository)


app.command()(policy)


@app.command()
def prune(
    models: Models,
    versions: Annotated[
        list[int] | None, Argument(metavar="VERSION", min=1, help="As `list` shows them.")
    ] = None,
    keep: Annotated[int, Option(min=0, help="How many of the newest to keep.")] = 3,
) -> None:
    """Remove the versions named, or else old ones. A version in use is never removed.

    Unless it is named, the version that `rollback` would return to is kept too.
    """
    repository = _repository(models)
    with repository.lock():
        for number in versions or ():
            repository.folder(number)
        old = repository.versions()[: -keep or None]
        previous = repository.routing().history[-1:]
        repository.sweep()
        kept = False
        for number in sorted(set(versions or old)):
            spared = None if versions else _why_spared(repository, number, previous)
            reason = spared or repository.remove(number)
            kept |= bool(reason)
            print(f"Kept version {number}: {reason}." if reason else f"Removed version {number}.")
    if not versions and not old:
        print(f"Nothing to remove: there are no more than {keep} versions.")
    if versions and kept:
        raise RepositoryError("a version in use was not removed; route away from it first")


def _why_spared(repository: Repository, number: int, previous: tuple[int, ...]) -> str | None:
    if number in previous:
        return "`rollback` would return to it"
    if not (repository.folder(number) / FILE_NAME).exists():
        return f"it has no {FILE_NAME}, so it may be no version; name it to remove it"
    return None


def _repository(models: Path) -> Repository:
    repository = Repository(models)
    if not repository.versions():
        raise RepositoryError(
            f"{repository.root} has no versions; name the --out of `widerank train`"
        )
    return repository


def _listed(repository: Repository, number: int, routing: Routing) -> Listed:
    roles = [role for role, routed in routing.roles().items() if routed == number]
    roles += ["previous"] * (number in routing.history[-1:])
    try:
        found = repository.manifest(number)
    except RepositoryError as error:
        return Listed(number, roles, error=str(error))
    return Listed(
        number,
        roles,
        label=found.spec.label,
        positive=found.spec.positive,
        heads=found.contract.heads,
        model=found.model,
        precision=found.precision,
        created=found.created,
        metrics=found.metrics,
        verdict=found.verdict,
    )


def _beside_live(repository: Repository, version: int | None, off: bool) -> int | None:
    if off == bool(version):
        raise InputError("give either a VERSION, or --off")
    if version == repository.live():
        raise InputError(f"version {version} is live; name another to compare with it")
    return version


def _route(
    repository: Repository, role: str, change: Callable[[Routing], Routing], repair: bool = False
) -> Routing:
    """Apply a change, once the version that it gives a role has proved itself on this host."""
    from widerank.ranking.model import Model
    from widerank.ranking.scope import Scope

    def checked(routing: Routing) -> Routing:
        changed = change(routing)
        if number := changed.roles().get(role):
            version = Model(repository.open(number)).version
            Scope(version).require(repository.policies_in(changed))
            if version.holds(repository.forgotten()):
                remedy = f"`widerank forget --models {quote(str(repository.root))}` replaces it"
                print(f"warning: version {number} holds forgotten users; {remedy}", file=sys.stderr)
        return changed

    return repository.reroute(checked, repair=repair)
