"""A repository's record of forgotten users, and whether a version still holds any of them."""

from widerank.features.forgotten import FILE_NAME, Forgotten
from widerank.features.spec import Side
from widerank.repository.repository import Repository
from widerank.repository.version import Version


def forgotten_in(repository: Repository) -> Forgotten:
    return Forgotten.decode(repository._storage.read(FILE_NAME), repository.root / FILE_NAME)


def record_forgotten(repository: Repository, users: Forgotten) -> None:
    """Add to the record. Training leaves these users out from now on."""

    def with_added(content: bytes | None) -> bytes:
        return (Forgotten.decode(content, repository.root / FILE_NAME) | users).encode() + b"\n"

    with repository.lock():
        repository._storage.update(FILE_NAME, with_added)


def holds(version: Version, users: Forgotten) -> bool:
    if not users or Side.USER not in version.tables:
        return False
    # A table has every id of its feature's vocabulary, but signals may outlast a table's row.
    signals = version.signals
    in_table = len(users.codes_in(version.tables[Side.USER].ids)) > 0
    return in_table or (signals is not None and signals.holds(users))
