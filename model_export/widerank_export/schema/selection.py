"""What `--features` and `--category` say about a column."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from widerank.errors import InputError, quoted
from widerank.features.spec import fold
from widerank_export.formats.files import missing_column
from widerank_export.schema.config import DataConfig, FeatureConfig


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern is a name, or has `*`, `?` or `[1-9]` as in a shell. Case does not matter."""
    return any(
        fold(name) == fold(pattern) or fnmatchcase(name.casefold(), pattern.casefold())
        for pattern in patterns
    )


def asked_for(name: str, config: DataConfig) -> FeatureConfig | None:
    """A column's settings, if the user named it as a feature. Inference then never leaves it out.

    A column that only matches a wildcard is not named.
    """
    named = fold(name) in map(fold, (*config.only, *config.category))
    return config.feature(name) or (FeatureConfig() if named else None)


def is_allowed(name: str, config: DataConfig) -> bool:
    return not config.only or matches(name, config.only)


def check_patterns(config: DataConfig, columns: Collection[str], where: str) -> None:
    for option, patterns in (("--features", config.only), ("--category", config.category)):
        for pattern in patterns:
            if any(matches(name, [pattern]) for name in columns):
                continue
            if "*" in pattern:
                raise InputError(f"{where}: no column matches {quoted(pattern)}; correct {option}")
            raise missing_column(where, list(columns), pattern, f"correct it in {option}")
