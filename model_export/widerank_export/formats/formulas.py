"""Keeps text in a CSV file from running as a formula when a spreadsheet opens the file.

Such text is written with an apostrophe in front, which reading removes. So is text that would be
taken for already escaped, such as `'=1`, so every cell comes back as it was.
"""

from collections.abc import Sequence

import polars as pl

_FORMULA = r"'*(?:\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r])"
_NUMBER = r"^ *[-+](?:[$€£¥₹]?[0-9., ]*(?:[eE][-+]?[0-9]+)?[%$€£¥₹]?|inf|Infinity)$"


def escape(frame: pl.DataFrame) -> pl.DataFrame:
    """The header too. Signed numbers stay numbers."""
    names = _escaped(pl.Series(frame.columns))
    return pl.DataFrame(
        [_escaped(column).alias(name) for column, name in zip(frame, names, strict=True)]
    )


def unescape(frame: pl.DataFrame) -> pl.DataFrame:
    return pl.DataFrame([_unescaped(column) for column in frame])


def unescape_names(names: Sequence[str]) -> list[str]:
    if not any(name.startswith("'") for name in names):
        return list(names)
    return _unescaped(pl.Series(names)).to_list()


def _escaped(column: pl.Series) -> pl.Series:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return column
    texts = column.cast(pl.String)
    risky = texts.str.contains(f"^{_FORMULA}")
    if not risky.any():
        return texts
    return ("'" + texts).zip_with((risky & ~texts.str.contains(_NUMBER)).fill_null(False), texts)


def _unescaped(texts: pl.Series) -> pl.Series:
    # Exports for spreadsheets write `="007"` to keep the zeros.
    if texts.str.starts_with('="').any():
        texts = texts.str.replace(r'^="([^"]*)"$', "${1}")
    if not texts.str.starts_with("'").any():
        return texts
    return texts.str.replace(f"^'({_FORMULA})", "${1}")
