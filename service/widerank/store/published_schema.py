"""The feature names that servers accept, kept in Redis for `widerank features load`.

They expire unless a server renews them.
"""

import msgspec

from widerank.store.connection import Connection
from widerank.store.schema import Schema

_LIFETIME = 3600


def publish_schema(connection: Connection, schema: Schema) -> None:
    with connection.using("schema") as client:
        client.set(f"{connection.prefix}:schema", msgspec.json.encode(schema), ex=_LIFETIME)


def published_schema(connection: Connection) -> Schema | None:
    """What the servers on this Redis accept, if any has run lately."""
    with connection.using("schema") as client:
        found = client.get(f"{connection.prefix}:schema")
    return msgspec.json.decode(found, type=Schema) if found else None
