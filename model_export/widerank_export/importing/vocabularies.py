"""The user's own vocabularies: by column, the model's index of each raw value."""

from collections.abc import Collection, Mapping
from pathlib import Path

import msgspec

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank.features.values import BadValueError, id_token, token
from widerank.paths import local_path

Indices = dict[str, int]
"""By token. The entry for "" is the index of a missing value."""

_FORM = '{"column": {"value": index}}'


def read_vocabularies(
    given: object, columns: Mapping[str, str], ids: Collection[str]
) -> dict[str, Indices]:
    """By the sample's spelling of each column. `columns` has those by folded name."""
    where = "--vocabularies"
    if isinstance(given, str | Path):
        where = str(given)
        try:
            given = msgspec.json.decode(local_path(given).read_text("utf-8-sig"))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{where} is not JSON in UTF-8 ({error}); write {_FORM}") from None
    if not isinstance(given := given or {}, Mapping):
        raise InputError(f"{where} must have the form {_FORM}")
    found = {}
    for name, entries in given.items():
        if (column := columns.get(fold(name))) is None:
            raise InputError(
                f"{where} has a vocabulary for {quoted(name)}, which is not a column of the "
                "sample; correct its name, or remove it"
            )
        found[column] = _indices(entries, column in ids, f"{where}, column {quoted(name)}")
    return found


def _indices(entries: object, is_id: bool, where: str) -> Indices:
    if not isinstance(entries, Mapping):
        raise InputError(f"{where}: expected the form {_FORM}")
    indices: Indices = {}
    for value, index in entries.items():
        if isinstance(index, bool) or not hasattr(index, "__index__") or abs(index) >= 2**62:
            raise InputError(f"{where}: the index of {quoted(value)} is {quoted(index)}; {_FORM}")
        try:
            plain = value.item() if hasattr(value, "item") else value  # A numpy scalar.
            text = (id_token if is_id else token)(plain) or ""
        except BadValueError as error:
            raise InputError(f"{where}: {error}") from None
        if indices.setdefault(text, int(index)) != index:
            raise InputError(
                f"{where}: {quoted(value)} has the index {index}, and another spelling of it has "
                f"{indices[text]}; they are one value in a request, so keep one"
            )
    return indices
