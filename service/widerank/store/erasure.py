"""Erases users from Redis: their records, their ids in the change logs, and their events."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import msgspec

from widerank.errors import InputError, quoted
from widerank.features.forgotten import Forgotten
from widerank.features.spec import Side
from widerank.signals.anonymising import Anonymiser
from widerank.store.connection import Connection, StoreError
from widerank.store.events import changed_entry, key_of
from widerank.store.shards import START, Shards, records_in

Fields = Mapping[bytes, bytes]
Change = Callable[[Fields], Fields]

_PAGE = 64
_SCAN = 2000
_COPY_SECONDS = 60  # After which the copy of a run that was killed disappears.
_ATTEMPTS = 3
_PREFIXED = (":{users:*}:values", ":{events:*}:log", ":forgotten")

# A deleted entry's bytes stay in Redis's memory and dumps until its neighbours go too. So a stream
# is copied, with the same ids, and the copy takes its place. This appends the last entries and
# swaps, unless Redis lost data or another run swapped meanwhile.
_SWAP = """
local stream, copy, swapped = KEYS[1], KEYS[2], KEYS[3]
local last = redis.call('XRANGE', stream, ARGV[1], ARGV[1])
local whole = #last == 1 and redis.call('XLEN', copy) == tonumber(ARGV[2])
if not whole or (redis.call('GET', swapped) or '') ~= ARGV[3] then
    redis.call('UNLINK', copy)
    return 0
end
for _, entry in ipairs(redis.call('XRANGE', stream, '(' .. ARGV[1], '+')) do
    redis.call('XADD', copy, entry[1], unpack(entry[2]))
end
local left = redis.call('PTTL', stream)
redis.call('UNLINK', stream)
redis.call('RENAME', copy, stream)
if left > 0 then redis.call('PEXPIRE', stream, left) else redis.call('PERSIST', stream) end
redis.call('SET', swapped, copy, 'EX', 3600)
return 1
"""


class ErasedKeys(NamedTuple):
    records: int
    events: int


def erase(connection: Connection, forgotten: Forgotten) -> ErasedKeys:
    """Workers must have heard of the users by now, since the deletions are not logged."""
    shards, records, events = Shards(connection, Side.USER), 0, 0
    for values, log in zip(shards.value_keys, shards.log_keys, strict=True):
        records += _delete_records(connection, values, forgotten)
        _rewrite(connection, log, lambda: partial(_without_ids, forgotten))
    drop_vocabularies(connection)
    with connection.using("scan") as client:
        streams = set(client.scan_iter(key_of(connection, "*"), _SCAN))
    for stream in streams:
        anonymisers: list[Anonymiser] = []
        _rewrite(connection, stream.decode(), partial(_anonymising, forgotten, anonymisers))
        events += anonymisers[-1].events
    return ErasedKeys(records, events)


def require_prefix(connection: Connection) -> bool:
    """Whether any key has the prefix. Raises if none has, and widerank's keys have another."""
    with connection.using("scan") as client:
        if next(client.scan_iter(f"{connection.prefix}:*", _SCAN), None):
            return True
        keys = [key for part in _PREFIXED for key in client.scan_iter(f"*{part}", _SCAN)]
    prefixes = {key.partition(b":{")[0].removesuffix(b":forgotten") for key in keys}
    if others := ", ".join(quoted(prefix.decode(errors="replace")) for prefix in sorted(prefixes)):
        raise InputError(
            f"Redis has nothing under the prefix {quoted(connection.prefix)}, but has under "
            f"{others}; give the servers' --redis-prefix, or leave out --redis-url"
        )
    return False


def drop_vocabularies(connection: Connection) -> None:
    """Empty the cache, since some of its files are versions' user ids."""
    with connection.using("scan") as client:
        for cached in client.scan_iter(f"{connection.prefix}:vocabulary:*", _SCAN):
            client.unlink(cached)


def _delete_records(connection: Connection, values: str, forgotten: Forgotten) -> int:
    """Every id is looked at, since format 1 stored ids as they were spelt."""
    cursor, deleted = None, 0
    while cursor != 0:
        with connection.using("scan") as client:
            cursor, page = client.hscan(values, cursor or 0, count=_SCAN)
            ids = list(records_in(page))
            if theirs := list(compress(ids, forgotten.among_ids(ids))):
                deleted += client.hdel(values, *theirs)
    return deleted


def _without_ids(forgotten: Forgotten, fields: Fields) -> Fields:
    changed = dict(fields)
    for name in fields.keys() & {b"ids", b"deleted"}:
        ids = msgspec.json.decode(fields[name])
        if (theirs := forgotten.among_ids(ids)).any():
            changed[name] = msgspec.json.encode(list(compress(ids, ~theirs)))
    return changed


def _anonymising(forgotten: Forgotten, made: list[Anonymiser]) -> Change:
    made.append(Anonymiser(forgotten))
    return partial(changed_entry, made[-1])


def _rewrite(connection: Connection, stream: str, new_change: Callable[[], Change]) -> None:
    """`new_change` is called for each pass over the stream. Readers' positions stay valid."""
    for _ in range(_ATTEMPTS):
        change = new_change()
        pages = _pages(connection, stream)
        if all(change(fields) == fields for page in pages for _, fields in page):
            return
        if _replace(connection, stream, new_change()):
            return
    raise StoreError(f"{stream} kept changing while it was rewritten; run this again")


def _replace(connection: Connection, stream: str, change: Change) -> bool:
    copy, swapped = f"{stream}:copy:{os.urandom(8).hex()}", f"{stream}:rewritten"
    with connection.using("scan") as client:
        earlier_swap = client.get(swapped) or b""
    last, count = START, 0
    for page in _pages(connection, stream):
        with connection.using("write") as client:
            transaction = client.pipeline(transaction=True)
            for last, fields in page:
                transaction.xadd(copy, change(fields), last)
            transaction.expire(copy, _COPY_SECONDS)
            transaction.execute()
        count += len(page)
    with connection.using("write") as client:
        return bool(client.eval(_SWAP, 3, stream, copy, swapped, last, count, earlier_swap))


def _pages(connection: Connection, stream: str) -> Iterator[list[tuple[bytes, Any]]]:
    """Up to the stream's end as it was at some moment during the reading."""
    after = START
    while True:
        with connection.using("scan") as client:
            page = client.xrange(stream, b"(" + after, count=_PAGE)
        if page:
            yield page
        if len(page) < _PAGE:
            return
        after = page[-1][0]
