import time
from collections.abc import Iterator
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from widerank.commands import new_app
from widerank.commands.wait import DEFAULT_SECONDS, Servers, Wait, WaitSeconds
from widerank.errors import InputError
from widerank.paths import local_path
from widerank.store.prefix import DEFAULT_PREFIX
from widerank_export.messages import counted

if TYPE_CHECKING:
    from widerank.features.forgotten import Forgotten
    from widerank.repository.repository import Repository

app = new_app()

_TIMEOUT = 30
_NOTICE_SECONDS = 1.0
"""Workers read the records four times a second, and write what they have logged ten times."""


@app.command()
def forget(
    users: Annotated[
        list[str] | None, Argument(metavar="USER_ID...", help="In any spelling.")
    ] = None,
    ids: Annotated[
        Path | None, Option(metavar="FILE", help="An id on each line; - reads standard input.")
    ] = None,
    models: Annotated[
        list[str] | None, Option("--models", metavar="MODELS", help="Model repositories.")
    ] = None,
    redis_url: Annotated[
        str | None, Option(envvar="WIDERANK_REDIS_URL", metavar="URL", help="As for `serve`.")
    ] = None,
    redis_prefix: Annotated[
        str, Option(envvar="WIDERANK_REDIS_PREFIX", help="As for `serve`.")
    ] = DEFAULT_PREFIX,
    log_dir: Annotated[
        list[str] | None, Option(metavar="DIR", help="As for `serve`; one for each replica's.")
    ] = None,
    wait: Wait = None,
    wait_s: WaitSeconds = DEFAULT_SECONDS,
) -> None:
    """Erase users from Redis, the logs and the served versions, for good. Servers keep running.

    With no ids, it erases again everyone who was forgotten before.
    """
    from widerank.features.forgotten import NOBODY
    from widerank.journal.erasure import LogFolder
    from widerank.repository.repository import Repository
    from widerank.store.connection import Connection
    from widerank.store.erasure import drop_vocabularies, erase, require_prefix
    from widerank.store.forgotten import RedisForgotten
    from widerank_export.erasure.ids import read_ids

    places = {"--models": models, "--redis-url": redis_url, "--log-dir": log_dir}
    if not any(places.values()):
        raise InputError("say where to erase: --models, --redis-url, --log-dir, or all three")
    if wait and not models:
        raise InputError("--wait waits for the versions' copies; give --models too")
    servers = Servers(wait, wait_s)
    keys = read_ids(users or (), ids and local_path(ids))
    repositories = [Repository(root) for root in models or ()]
    folders = [LogFolder(local_path(root)) for root in log_dir or ()]
    connections = [Connection(redis_url, _TIMEOUT, redis_prefix)] if redis_url else []
    in_redis = list(map(RedisForgotten, connections))

    # Every place is read before any is written, so a mistyped one changes nothing.
    earlier, is_in_use = NOBODY, all(map(require_prefix, connections))
    for repository in repositories:
        if not repository.versions():
            repository.live()  # It raises, with the reason.
        earlier |= repository.forgotten()
    for record in (*(folder.forgotten() for folder in folders), *(r.read() for r in in_redis)):
        earlier |= record
    if not (forgotten := earlier.with_keys(keys)):
        raise InputError("nobody was forgotten here before; give a USER_ID, or --ids FILE")

    for repository in repositories:
        repository.record_forgotten(forgotten)
    for add in (*(folder.record for folder in folders), *(r.record for r in in_redis)):
        add(forgotten)
    echo(
        f"Recorded {counted(len(forgotten) - len(earlier), 'new user')}: {len(forgotten):,} in all."
    )
    if folders or connections:
        time.sleep(_NOTICE_SECONDS)
    for connection in connections:
        records, events = erase(connection, forgotten)
        echo(f"Redis: erased {counted(records, 'record')} and {counted(events, 'event')}.")
    if not is_in_use:
        echo("Redis held nothing of widerank's. Is this the servers' URL and database?")
    for folder in folders:
        impressions, feedback, events = folder.erase(forgotten)
        echo(
            f"{folder.root}: erased {counted(impressions, 'answer')}, "
            f"{counted(feedback, 'feedback line')} and {counted(events, 'event')}."
        )
    for repository in repositories:
        for line in _erase_versions(repository, forgotten):
            echo(line)
    for connection in connections if repositories else ():
        drop_vocabularies(connection)  # A server may have loaded an old version meanwhile.
    if left := [option for option, given in places.items() if not given]:
        echo(f"Not given, and so not erased: {', '.join(left)}.")
    if unsearched := [path for folder in folders for path in folder.unsearched()]:
        raise InputError(
            f"{counted(len(unsearched), 'log file')} could not be searched, such as "
            f"{unsearched[0]}; make each a .jsonl or .jsonl.gz file, and run this again"
        )
    for repository in repositories:
        servers.wait_for(repository)


def _erase_versions(repository: "Repository", forgotten: "Forgotten") -> Iterator[str]:
    from widerank_export.erasure.repository import erase_versions, roles
    from widerank_export.release.destination import checkpoint_folder

    for checkpoint in checkpoint_folder(repository).glob(".checkpoint-*"):
        checkpoint.unlink(missing_ok=True)  # Interrupted training left it.
    erased, root = erase_versions(repository, forgotten), repository.root
    for role, number in roles(repository.routing()).items():
        for original in (old for old, new in erased.copies.items() if new == number):
            yield f"{root}: version {number} is now {role}, as a copy of {original} without them."
    for number in erased.still_known:
        yield (
            f"warning: the model in version {number} does not give each user a row of their own. "
            "It no longer knows their ids, but keeps what it learnt; train it again without them."
        )
    older = {"Still holding them": erased.holding, "Damaged, so not checked": erased.unreadable}
    for state, numbers in older.items():
        if listed := list(map(str, numbers)):
            yield f"{state}: version{'s' * (len(listed) > 1)} {', '.join(listed)}. To remove:"
            yield f"  widerank models prune {quote(str(root))} {' '.join(listed)}"
    if not any(older.values()):
        yield f"{root}: no version holds them."
