"""A repository's versions, with what the gate made of each."""

from collections.abc import Collection
from functools import lru_cache
from pathlib import Path

import msgspec

from widerank.errors import RepositoryError
from widerank.repository.manifest import FILE_NAME, Manifest, read_manifest
from widerank.repository.repository import Repository
from widerank.repository.verdict import Estimate

MOST_LISTED = 10


class Gain(msgspec.Struct):
    """By how much a version beat the one that was live, on the same rows. Below 0 it is worse."""

    head: str
    auc: Estimate | None
    list_auc: Estimate | None


class Judged(msgspec.Struct):
    held: bool
    reason: str
    against: int | None
    """The version that was live."""
    rows: int
    gains: list[Gain]


class VersionSummary(msgspec.Struct):
    """It has no AUC of its own: each version's is from other rows, so they cannot be compared."""

    version: int
    model: str | None = None
    created: str | None = None
    verdict: Judged | None = None
    has_baseline: bool = False
    """Whether it has the training distributions that drift is measured against."""
    error: str | None = None


def summaries(repository: Repository, wanted: Collection[int]) -> list[VersionSummary]:
    """Of the latest versions and the `wanted` ones, the newest first."""
    found = []
    for number in sorted({*repository.versions()[-MOST_LISTED:], *wanted}, reverse=True):
        try:
            folder = repository.folder(number)
            found.append(_summary(folder, (folder / FILE_NAME).stat().st_ctime_ns))
        except (RepositoryError, OSError) as error:
            found.append(VersionSummary(number, error=str(error)))
    return found


@lru_cache(256)
def _summary(folder: Path, changed: int) -> VersionSummary:
    """An open console asks every two seconds, and reading a manifest holds the GIL."""
    manifest = read_manifest(folder)
    verdict, has_baseline = _judged(manifest), bool(manifest.distributions)
    return VersionSummary(int(folder.name), manifest.model, manifest.created, verdict, has_baseline)


def _judged(manifest: Manifest) -> Judged | None:
    if not (verdict := manifest.verdict):
        return None
    held, comparison = verdict.failed is not None, verdict.comparison
    if not comparison:
        return Judged(held, verdict.reason, None, 0, [])
    gains = [Gain(head, gain.auc, gain.list_auc) for head, gain in comparison.gains.items()]
    return Judged(held, verdict.reason, comparison.live, comparison.compared_rows, gains)
