"""What a client's write does to the stored records."""

import time
from dataclasses import dataclass
from itertools import compress

from widerank.errors import RequestError, quoted
from widerank.features.forgotten import Forgotten
from widerank.pacing import yield_to_requests
from widerank.store.expiry import patched, with_expiry
from widerank.store.schema import MAX_RECORD_BYTES, Records, former_spelling
from widerank.store.shards import Shards, batches


@dataclass(frozen=True)
class Write:
    records: Records
    patch: bool = False
    """Whether each record goes over the stored one, or else replaces it."""
    ttl: float | None = None
    """In seconds, for every value that is written."""

    def apply(self, shards: Shards) -> None:
        if not self.patch and self.ttl is None:
            deleted = (former_spelling(key) for key, record in self.records.items() if not record)
            shards.write({**dict.fromkeys(filter(None, deleted)), **self.records})
            return
        for ids in batches(self.records):
            records = {key: self.records[key] for key in ids}
            if self.ttl is not None:
                deadline = time.time() + self.ttl
                records = {key: with_expiry(record, deadline) for key, record in records.items()}
            formers = _stored_formers(shards, ids)
            if self.patch:
                _patch(shards, {key: record for key, record in records.items() if record}, formers)
            else:
                shards.write(records)
            # One that stayed would show again once the new values had expired.
            shards.write({former_spelling(key) or "": None for key in formers if self._sets(key)})

    def _sets(self, key: str) -> bool:
        return not self.patch or self.records[key] is not None


def without_users(records: Records, forgotten: Forgotten) -> Records:
    if not forgotten:
        return records
    kept = {}
    for ids in batches(records):
        kept.update({key: records[key] for key in compress(ids, ~forgotten.among_ids(ids))})
        yield_to_requests()
    return kept


def _stored_formers(shards: Shards, ids: list[str]) -> Records:
    """By id, any record that format 1 stored under another spelling of it."""
    spellings = {former: key for key in ids if (former := former_spelling(key))}
    stored = shards.read(spellings)[0] if spellings else {}
    return {spellings[former]: record for former, record in stored.items() if record}


def _patch(shards: Shards, patches: Records, formers: Records) -> None:
    """A record that someone else writes meanwhile is read and patched again."""
    left = list(patches)
    while left:
        stored = shards.read(left)[0]
        changed = {key: patched(stored[key] or formers.get(key), patches[key]) for key in left}
        for key, record in changed.items():
            # Twice the limit of a row, which leaves room for the times of expiry.
            if len(record or b"") > 2 * MAX_RECORD_BYTES:
                raise RequestError(f"the values of {quoted(key)} would be too long; replace them")
        left = shards.replace(stored, changed)
