"""What a user may have to say about a file, because its name and header do not."""

import msgspec


class Reading(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    columns: tuple[str, ...] = ()
    """The names of the columns, for a file with no header."""
    format: str | None = None
    separator: str | None = None
    encoding: str | None = None
