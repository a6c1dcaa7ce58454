from pathlib import Path
from typing import Annotated

from typer import Option, echo

from widerank.commands import new_app
from widerank.errors import InputError
from widerank.store.prefix import DEFAULT_PREFIX
from widerank_export.commands import options

app = new_app(
    name="features",
    help="Store users' and items' live features in Redis.",
    no_args_is_help=True,
)

RedisUrl = Annotated[
    str, Option(envvar="WIDERANK_REDIS_URL", metavar="URL", help="As for `widerank serve`.")
]
RedisPrefix = Annotated[
    str, Option(envvar="WIDERANK_REDIS_PREFIX", help="As for `widerank serve`.")
]

_TIMEOUT = 10


@app.command()
@options.taking(options.READING)
def load(
    redis_url: RedisUrl,
    redis_prefix: RedisPrefix = DEFAULT_PREFIX,
    users: Annotated[Path | None, Option(metavar="PATH", help="A row per user.")] = None,
    items: Annotated[Path | None, Option(metavar="PATH", help="A row per item.")] = None,
    models: Annotated[
        Path | None,
        Option(
            "--models", metavar="MODELS", help="Check against this repository, not the servers'."
        ),
    ] = None,
    user_id: Annotated[str | None, Option(metavar="COL", help="Default: the model's.")] = None,
    item_id: Annotated[str | None, Option(metavar="COL", help="Default: the model's.")] = None,
    ignore: Annotated[str, Option(metavar="COL,COL", help="Columns to leave out.")] = "",
    patch: Annotated[
        bool, Option("--patch", help="Change only the files' features, and keep the others.")
    ] = False,
    ttl: Annotated[
        str | None, Option(metavar="DURATION", help="Let the values expire, as in 90s or 36h.")
    ] = None,
    **reading: str | None,
) -> None:
    """Store the files that `train` takes as --users and --items.

    Each row replaces that id's live features. Nothing is stored unless both files are good.
    """
    from widerank.features.spec import Side
    from widerank.repository.repository import Repository
    from widerank.store.connection import Connection
    from widerank.store.expiry import MOST_SECONDS
    from widerank.store.forgotten import RedisForgotten
    from widerank.store.published_schema import published_schema
    from widerank.store.schema import Schema
    from widerank.store.shards import Shards
    from widerank.store.writes import Write, without_users
    from widerank_export.dataset.coverage import Coverage
    from widerank_export.dataset.records import as_records, read_table
    from widerank_export.formats.durations import duration
    from widerank_export.formats.reading import Reading
    from widerank_export.formats.table_file import TableInput

    if not users and not items:
        raise InputError("there is nothing to load; give --users FILE, --items FILE or both")
    if users and items and reading["columns"]:
        raise InputError("--columns names one file's columns; load --users and --items separately")
    seconds = None if ttl is None else duration(ttl, "--ttl")
    if seconds is not None and not 0 < seconds <= MOST_SECONDS:
        raise InputError(f"--ttl is {ttl}; give more than 0 and up to ten years")
    connection = Connection(redis_url, _TIMEOUT, redis_prefix)
    schema = Schema.of(Repository(models)) if models else published_schema(connection)
    files = {Side.USER: (users, user_id), Side.ITEM: (items, item_id)}
    tables = {
        side: read_table(
            TableInput(path, Reading.of(**reading)), side, schema, id_name, ignore.split(",")
        )
        for side, (path, id_name) in files.items()
        if path
    }
    read = {side: as_records(table, side, schema) for side, table in tables.items()}
    if models:
        coverage = Coverage.of(Repository(models).open())
        for side, table in tables.items():
            coverage.add_table(table, side)
        notes = coverage.check()
    else:
        notes = ["The spelling of ids and categories was not checked; --models does that."]
    if users:
        forgotten = RedisForgotten(connection).read()
        sent, read[Side.USER] = len(read[Side.USER]), without_users(read[Side.USER], forgotten)
        if left_out := sent - len(read[Side.USER]):
            notes.append(f"Left out {left_out:,} forgotten users.")
    for side, records in read.items():
        Write(records, patch, seconds).apply(Shards(connection, side))
        print(f"Stored {len(records):,} {side}s.")
    if schema is None:
        print("Names and kinds were not checked: no server uses this Redis, and no --models given.")
    for note in notes:
        echo(note, err=True)


@app.command()
def clear(
    redis_url: RedisUrl,
    redis_prefix: RedisPrefix = DEFAULT_PREFIX,
    users: Annotated[bool, Option("--users", help="Every user's.")] = False,
    items: Annotated[bool, Option("--items", help="Every item's.")] = False,
) -> None:
    """Delete live features. Servers go back to their versions' tables."""
    from widerank.features.spec import Side
    from widerank.store.connection import Connection
    from widerank.store.shards import Shards

    if not users and not items:
        raise InputError("say what to delete: --users, --items or both")
    connection = Connection(redis_url, _TIMEOUT, redis_prefix)
    for side in [Side.USER] * users + [Side.ITEM] * items:
        print(f"Deleted {Shards(connection, side).clear():,} {side}s.")


@app.command()
def restored(redis_url: RedisUrl, redis_prefix: RedisPrefix = DEFAULT_PREFIX) -> None:
    """Say that lost users are stored again. Answers then stop saying `store`."""
    from widerank.features.spec import Side
    from widerank.store.connection import Connection
    from widerank.store.shards import Shards

    marked = Shards(Connection(redis_url, _TIMEOUT, redis_prefix), Side.USER).unmark()
    print("Answers are no longer marked for lost users." if marked else "No loss was recorded.")
