"""`widerank models policy`."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace
from typer import Argument, Option

from widerank.buckets import read_text
from widerank.commands.options import check_share
from widerank.commands.wait import DEFAULT_SECONDS, Servers, Wait, WaitSeconds
from widerank.errors import InputError, RepositoryError, RequestError
from widerank.paths import location
from widerank.repository.policy import Policy
from widerank.repository.repository import Repository
from widerank.repository.routing import PolicyCanary, Routing

_FILE_HELP = "A TOML file, or the number of an earlier policy. Leave it out to list them."


def policy(
    models: Annotated[Path, Argument(metavar="MODELS", help="A model repository.")],
    file: Annotated[Path | None, Argument(metavar="POLICY", help=_FILE_HELP)] = None,
    share: Annotated[float | None, Option(help="Try it on this share of users only.")] = None,
    end_canary: Annotated[
        bool, Option("--end-canary", help="Give all users the live policy again.")
    ] = False,
    off: Annotated[bool, Option("--off", help="Rank with no policy.")] = False,
    wait: Wait = None,
    wait_s: WaitSeconds = DEFAULT_SECONDS,
) -> None:
    """Set the formula and the rules for requests that send none."""
    if (file is not None) + end_canary + off > 1 or (share is not None and file is None):
        raise InputError("give one of: a POLICY, perhaps with --share; --end-canary; --off")
    if share is not None:
        check_share(share)
    repository, servers = Repository(models), Servers(wait, wait_s)
    repository.live()
    if file is not None:
        _use(repository, file, share)
    elif off:
        repository.reroute(lambda routing: replace(routing, policy=None, policy_canary=None))
        print("There is no policy.")
    elif end_canary:
        repository.reroute(lambda routing: replace(routing, policy_canary=None))
        print("There is no canary policy.")
    else:
        _list(repository)
    servers.wait_for(repository)


def _use(repository: Repository, file: Path, share: float | None) -> None:
    from widerank.ranking.filter_check import check_filters
    from widerank.ranking.scope import Scope

    is_number = str(file).isdecimal()
    chosen = repository.policy(int(str(file))) if is_number else _read(location(file))
    with repository.lock():
        routing = repository.routing()
        for role, version in routing.roles().items():
            opened = repository.open(version)
            try:
                Scope(opened).check(chosen)
            except RequestError as error:
                raise RepositoryError(
                    f"version {version} ({role}) cannot rank by this policy: {error}"
                ) from None
            # An earlier policy cannot be edited, and nothing should stand in a rollback's way.
            if version == routing.live and not is_number:
                check_filters(opened, chosen)
        number = repository.add_policy(chosen)
        if share is None:
            repository.reroute(lambda routing: routing.with_policy(number))
            print(f"Policy {number} is live.")
        elif number == routing.policy:
            raise InputError(f"this is policy {number}, which is live; name another to try")
        else:
            canary = PolicyCanary(number, share)
            repository.reroute(lambda routing: replace(routing, policy_canary=canary))
            print(f"Policy {number} takes {share * 100:g}% of users.")


def _read(path: Path) -> Policy:
    outline = "a policy is TOML with score, rules and inputs"
    try:
        found = msgspec.convert(tomllib.loads(read_text(path)), Policy)
    except OSError as error:
        raise InputError(f"cannot read {path} ({error.strerror}); check its name") from None
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}; {outline}") from None
    if found.number:
        raise InputError(f"{path}: the repository gives a policy its number; remove `number`")
    if found.score is None and not found.rules:
        raise InputError(f"{path} has no score and no rules; to rank with none, pass --off")
    return found


def _list(repository: Repository) -> None:
    routing, policies = repository.routing(), repository.policies()
    for number, stored in policies.items():
        print(f"Policy {number}{_role(number, routing)}")
        for key, value in msgspec.to_builtins(stored).items():
            for part in value if key == "rules" else [value] * (key != "number"):
                print(f"  {key.replace('rules', 'rule')}: {msgspec.json.encode(part).decode()}")
    if not routing.policies():
        print("No policy is in force.")


def _role(number: int, routing: Routing) -> str:
    if (canary := routing.policy_canary) and canary.policy == number:
        return f" (canary, {canary.share * 100:g}% of users)"
    return " (live)" if number == routing.policy else ""
