"""From the paths that a user gives to opened sources."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from widerank.errors import InputError
from widerank_export.formats.files import Source
from widerank_export.formats.reading import Reading


def open_sources(
    paths: Sequence[Path], expected: Collection[str], reading: Reading, valid: Path | None = None
) -> tuple[list[Source], list[Source]]:
    """The sources of the log, and those of its validation rows. No file may be given twice.

    `expected` names some columns that a header may have, to tell it from a title.
    """
    if not paths:
        raise InputError("no log was given; name at least one file")
    given = [*paths, *filter(None, [valid])]
    for path, count in Counter(path.resolve() for path in given).items():
        if count > 1:
            raise InputError(f"{path} is given twice, so its rows would count twice; give it once")
    return [Source(path, expected) for path in paths], [Source(valid, expected)] if valid else []
