"""A version's manifest: what it holds, how it was made, and how to tell that it is whole."""

import hashlib
from pathlib import Path
from typing import Any, Literal

import msgspec

from widerank.errors import RepositoryError
from widerank.features.contract import Contract
from widerank.features.drift import Distribution
from widerank.features.spec import Spec
from widerank.pacing import yield_to_requests
from widerank.repository.migration import from_format_1
from widerank.repository.verdict import Figures, Verdict
from widerank.signals.definition import Definition

FORMAT = 2
FILE_NAME = "manifest.json"

Precision = Literal["fp32", "int8"]


class Reference(msgspec.Struct, frozen=True):
    """A request, and its candidates' logits from each set of graphs, in the order sent."""

    context: dict[str, Any]
    candidates: list[Any]
    logits: dict[str, list[list[float]]]
    """By set of graphs: for each candidate, a logit for each head."""


class Trial(msgspec.Struct, frozen=True):
    """How one way of compressing the model compared with fp32 on validation rows."""

    name: str
    units: tuple[int, ...]
    """How many each hidden layer kept."""
    auc_loss: float
    rate_shift: float
    top_10_kept: float
    passed: bool
    work: float = 1.0
    """Its estimated time, as a share of the uncut int8 network's."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    created: str
    model: str
    spec: Spec
    contract: Contract
    signals: Definition | None = None
    crosses: tuple[tuple[str, str], ...] = ()
    score: str | None = None
    """The formula to rank by, unless a policy or a request has one. By default, the first head."""
    precision: Precision = "fp32"
    """What is served on a CPU that reproduces its reference logits. fp32 is always there too."""
    trials: tuple[Trial, ...] = ()
    why_not_int8: str | None = None
    """Given if int8 was asked for, and could not even be tried."""
    calibrated: dict[str, tuple[float, float]] = {}
    """By raw number or vector, the range that int8 is used for. A row beyond it runs in fp32."""
    first_pass_recall: float | None = None
    """The share of the true top 10 of 500 that is among the first pass's best 50."""
    training: dict[str, Any] = {}
    """The settings and the course of training, for people to read. Serving does not use it."""
    metrics: dict[str, float | None] = {}
    """Measured on the validation rows, through the graphs that are served."""
    head_metrics: dict[str, dict[str, float | None]] = {}
    """The same for each head, if there are several. `metrics` are then the first one's."""
    figures: dict[str, Figures] = {}
    """By head, what the gate judges this version and the next one by. Format 1 has none."""
    recognised: dict[str, float] = {}
    """By feature, the share of the validation rows that have a value which this version knows."""
    verdict: Verdict | None = None
    distributions: dict[str, Distribution] = {}
    """Of each feature in the training rows, to measure drift against."""
    references: tuple[Reference, ...] = ()
    checksums: dict[str, str] = {}
    """SHA-256 of every other file in the version, by relative path."""
    copy_of: int | None = None
    """Of a copy that `forget` made: the version as it was trained, however many copies ago."""


class _Header(msgspec.Struct):
    format: int


def read_manifest(folder: Path) -> Manifest:
    path = folder / FILE_NAME
    try:
        data = path.read_bytes()
        found = msgspec.json.decode(data, type=_Header).format
        if found > FORMAT:
            raise RepositoryError(
                f"{folder} has format {found}, and this release reads up to {FORMAT}; "
                "upgrade widerank"
            )
        if found == 1:
            return msgspec.convert(from_format_1(msgspec.json.decode(data)), Manifest)
        return msgspec.json.decode(data, type=Manifest)
    except PermissionError as error:
        raise RepositoryError(
            f"cannot read {path}; this user needs permission to read it"
        ) from error
    except msgspec.ValidationError as error:
        raise RepositoryError(
            f"cannot read {path} ({error}); a newer widerank may have written it, so upgrade "
            "widerank, or else copy the version again"
        ) from error
    except (OSError, ValueError, KeyError) as error:
        raise RepositoryError(f"cannot read {path} ({error}); copy the version again") from error


def seal(folder: Path, manifest: Manifest) -> None:
    """Write the manifest, with the checksum of every file that is in `folder` now."""
    files = sorted(p for p in folder.rglob("*") if p.is_file() and p != folder / FILE_NAME)
    checksums = {path.relative_to(folder).as_posix(): _sha256(path) for path in files}
    sealed = msgspec.structs.replace(manifest, checksums=checksums)
    (folder / FILE_NAME).write_bytes(msgspec.json.format(msgspec.json.encode(sealed)))


def verify_files(folder: Path, manifest: Manifest) -> None:
    for name, expected in manifest.checksums.items():
        path = folder / name
        if not path.is_file():
            raise RepositoryError(f"{path} is missing; copy the version again")
        if not matches(path, expected):
            raise RepositoryError(f"{path} does not match its checksum; copy the version again")


def matches(path: Path, checksum: str) -> bool:
    yield_to_requests()
    return path.is_file() and _sha256(path) == checksum


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
