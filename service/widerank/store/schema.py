"""The names and kinds that stored values must have, which are those of a repository's versions."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Self
from unicodedata import normalize

import msgspec

from widerank.errors import RequestError, quoted
from widerank.features.kinds import CODECS
from widerank.features.names import Names
from widerank.features.spec import Feature, Side, Spec, fold
from widerank.features.values import BadValueError, Value, id_token
from widerank.ranking.query import MAX_ID
from widerank.repository.manifest import read_manifest
from widerank.repository.repository import Repository

MAX_RECORD_BYTES = 1 << 18

Records = Mapping[str, bytes | None]
"""By id, a JSON object of raw values; or None where there is none."""


class Schema(msgspec.Struct, frozen=True, dict=True):
    specs: tuple[Spec, ...] = ()
    """The live version's first, and then the newest first."""
    collected: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """Those of every policy that the repository has had."""

    @classmethod
    def of(cls, repository: Repository) -> Self:
        live = repository.live()
        specs = {live: read_manifest(repository.folder(live)).spec} | repository.specs()
        return cls(tuple(specs.values()), inputs=repository.policy_inputs())

    @classmethod
    def joined(cls, schemas: Sequence[Self]) -> Self:
        """Of several models that share records. The first to have a name decides its kind."""
        return cls(
            tuple(spec for schema in schemas for spec in schema.specs),
            tuple(dict.fromkeys(name for schema in schemas for name in schema.collected)),
            tuple(dict.fromkeys(name for schema in schemas for name in schema.inputs)),
        )

    def names(self) -> list[str]:
        """Every name that a request may carry."""
        of_versions = (name for spec in self.specs for name in spec.names())
        return [*of_versions, *self.collected, *self.inputs]

    def id_column(self, side: Side) -> str:
        for spec in self.specs:
            if name := spec.id_column(side):
                return name
        raise RequestError(
            f"no version has a column of {side} ids, so stored values would never be used; "
            f"train with --{side}-id"
        )

    def feature(self, name: str, side: Side) -> Feature | None:
        """What a name stands for in a user's or an item's record; None if no version uses it."""
        key = fold(name)
        found = self._features.get(key, [])
        for feature in found:
            # A value that changed during the log, such as a price, is on the impression's side.
            if feature.side in (side, Side.IMPRESSION):
                return feature
        if found:
            other = found[0].side
            raise RequestError(f"{quoted(name)} describes {other}s; store it with the {other}s")
        self._names.require(name)
        return None

    def records(
        self, side: Side, rows: Iterable[Mapping[str, Value]], patch: bool = False
    ) -> Records:
        """Check rows that each have an `id`. One with nothing else gives None.

        Of rows with one id the last wins, or in a `patch`, the last that has each name.
        """
        self.id_column(side)
        features: dict[str, Feature | None] = {}
        spellings: dict[str, str] = {}
        records: dict[str, bytes | None] = {}
        for place, row in enumerate(rows):
            try:
                values = dict(row)
                name = "id"
                key = id_token(values.pop(name, None))
                if key is None:
                    raise RequestError('it has no "id"; give it a string or an integer')
                if len(key) > MAX_ID:
                    raise BadValueError(f"it is over {MAX_ID:,} characters")
                for name, value in values.items():
                    if name not in features:
                        _require_one_spelling(name, spellings.setdefault(fold(name), name))
                        features[name] = self.feature(name, side)
                    if feature := features[name]:
                        CODECS[feature.kind].parse(feature, value)
                if patch and (earlier := records.get(key)):
                    values = msgspec.json.decode(earlier) | values
                records[key] = encode_record(values)
            except BadValueError as error:
                raise RequestError(f"row {place}, {name}: {error}; correct it") from None
            except RequestError as error:
                raise RequestError(f"row {place}: {error}", error.code) from None
        return records

    @cached_property
    def _features(self) -> dict[str, list[Feature]]:
        """By folded name, in the order of the versions."""
        features = defaultdict(list)
        for spec in self.specs:
            for feature in spec.features:
                features[fold(feature.name)].append(feature)
        return features

    @cached_property
    def _names(self) -> Names:
        return Names(self.names(), [head.name for spec in self.specs for head in spec.heads])


def former_spelling(key: str) -> str | None:
    """How format 1 may have stored an id, before ids had one form: `101.0`, or decomposed."""
    if key.isascii():
        return f"{key}.0" if key.removeprefix("-").isdigit() else None
    return decomposed if (decomposed := normalize("NFD", key)) != key else None


def _require_one_spelling(name: str, first: str) -> None:
    if name != first:
        raise RequestError(f"{quoted(name)} is also spelt {quoted(first)}; spell it one way")


def encode_record(values: Mapping[str, object]) -> bytes | None:
    record = msgspec.json.encode(values)
    if len(record) > MAX_RECORD_BYTES:
        raise RequestError(f"its values take over {MAX_RECORD_BYTES >> 10} KiB; shorten them")
    return record if values else None
