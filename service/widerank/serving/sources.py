"""The models that `widerank serve` is given: one repository, or `NAME=REPOSITORY` for each."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from widerank.errors import InputError, RepositoryError, quoted
from widerank.paths import BucketPath, location
from widerank.repository.storage.copies import folder_for
from widerank.scratch import process_scratch

DEFAULT_NAME = "ranker"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class ModelSource:
    path: Path
    """The folder that workers read: the repository, or this server's mirror of it."""
    given_name: str = ""
    """The name that it was given, which labels its metrics, logs and answers. It is empty for a
    lone repository that was given none."""
    url: Path | None = None
    """The repository, if it is in a bucket."""

    @property
    def name(self) -> str:
        return self.given_name or DEFAULT_NAME


def split_variable(text: str) -> list[str]:
    """The arguments that WIDERANK_MODELS stands for: a path, or `home=a,search=b`."""
    return re.split(r"[,\s]+(?=[^,\s/=]+=)", text) if _is_named(text) else [text]


def model_sources(
    arguments: Sequence[str], mirror_dir: Path | None = None
) -> tuple[ModelSource, ...]:
    if len(arguments) == 1 and not _is_named(arguments[0]):
        return (_source(arguments[0], "", mirror_dir),)
    sources: dict[str, ModelSource] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or "/" in name:
            location(argument)  # A URL with a password is refused without being shown.
            raise InputError(
                f"{quoted(argument)} is not NAME=REPOSITORY; name every model, as in "
                "`widerank serve home=models/home search=models/search`"
            )
        if not _NAME.fullmatch(name):
            raise InputError(
                f"{quoted(name)} cannot be a model's name; start with a letter or a digit, and "
                "use up to 64 of those and . _ -"
            )
        # A name is also a log folder's, and some file systems ignore case.
        if name.lower() in sources:
            raise InputError(f"two models are named {quoted(name)}; give each a name of its own")
        sources[name.lower()] = _source(path, name, mirror_dir)
    return tuple(sources.values())


def require_any(sources: Sequence[ModelSource], attempt: Callable[[ModelSource], object]) -> None:
    """Attempt something for every model, and raise the causes if it fails for them all."""
    causes = []
    for source in sources:
        try:
            attempt(source)
        except RepositoryError as error:
            causes.append(f"{source.given_name}: {error}" if source.given_name else str(error))
    if len(causes) == len(sources):
        raise RepositoryError(". ".join(causes))


def _source(given: str, given_name: str, mirror_dir: Path | None) -> ModelSource:
    if isinstance(root := location(given), BucketPath):
        return ModelSource(folder_for(root, mirror_dir or process_scratch()), given_name, root)
    # A shell does not expand the ~ in `a-b=~/models`.
    return ModelSource(root.expanduser() if given_name else root, given_name)


def _is_named(argument: str) -> bool:
    """A folder such as `day=2026-01-01` is a repository."""
    name, equals, _ = argument.partition("=")
    return bool(equals) and "/" not in name and not os.path.isdir(argument)  # noqa: PTH112  It may be too long for a path.
