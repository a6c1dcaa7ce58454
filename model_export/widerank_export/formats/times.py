"""Times in the many ways that files spell them, as seconds since 1970."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import polars as pl

from widerank_export.formats.cells import Cells, Doubles, share_matching
from widerank_export.formats.numeric_times import Notation, calendar_notation, unix_seconds

_MOMENT = (
    r"(?i)^(?<day>.*?)(?:[\sT,_]+(?:at\s)?(?<hour>\d{1,2}):(?<minute>\d\d)"
    r"(?::(?<second>\d\d(?:[.,]\d+)?))?\s*(?:(?<half>[ap])\.?m\.?)?\s*(?:Z|UTC|GMT)?"
    # Go and JavaScript print the zone's name after its offset.
    r"(?:(?<sign>[+-])(?<zone_hour>\d\d):?(?<zone_minute>\d\d)?(?:\s[A-Z]+|\s\(.*\))?)?)?$"
)
_TIME_OF_DAY = r"(?i)^\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s*(?:[ap]m|Z|[+-][\d:]+)?$"
_HOUR_DIRECTIVE = r"%-?[HIklsTRXrc+]"
_FOUR_NUMBERS = r"\d(?:\D+\d+){3}"
_NOISE = re.compile(r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b")
_PLAIN = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %b %d")
_DAY_FIRST = (*_PLAIN, "%d %m %Y", "%d %m %y")
_MONTH_FIRST = (*_PLAIN, "%m %d %Y", "%m %d %y")
_REMEDY = "write it like 2025-01-31 14:05:00, give --time-format, or pass --time '' to use no time"


class Clock:
    """Reads one file's time column. A time without a zone is taken as UTC."""

    def __init__(
        self, columns: Iterable[Cells], time_format: str | None, month_first: bool | None = None
    ) -> None:
        """Sees the whole column first, since one late 13/01 settles what 02/01 means.

        If nothing does, `month_first` decides; without it, that is an error.
        """
        self._format = time_format
        self._formats = _MONTH_FIRST if month_first else _DAY_FIRST
        self.shown_month_first: bool | None = None
        """None unless some date, such as 01/13/2025, can be read in only one order."""
        doubt, sampled = None, [np.empty(0)]
        self._notation: Notation = unix_seconds
        for cells in () if time_format else columns:
            if (numbers := _as_numbers(cells)) is not None:
                sampled.append(numbers[cells.index[:: len(cells.index) // 1000 + 1]])
                continue
            days = _split(cells.texts)["day"]
            for day in days.drop_nulls().unique(maintain_order=True):
                first, second = _midnight(day, _DAY_FIRST), _midnight(day, _MONTH_FIRST)
                if (first is None) != (second is None):
                    self.shown_month_first = first is None
                    self._formats = _MONTH_FIRST if first is None else _DAY_FIRST
                    return
                # Only day-first countries write dates with dots.
                if first != second and "." not in day and doubt is None:
                    doubt = cells.error(
                        days.eq_missing(day).to_numpy(),
                        "{} may have the day or the month first; say which with --time-format, "
                        "such as '%d/%m/%Y %H:%M' or '%m/%d/%Y'",
                    )
        if doubt and month_first is None:
            raise doubt
        self._notation = calendar_notation(np.concatenate(sampled)) or unix_seconds

    @property
    def month_first(self) -> bool:
        return self._formats is _MONTH_FIRST

    @property
    def problem(self) -> str:
        """What is wrong with a text that is no time, for `Cells.error`."""
        remedy = f"it must fit the time format {self._format!r}" if self._format else _REMEDY
        return "{} is not a time; " + remedy

    def try_seconds(self, cells: Cells) -> Doubles:
        """Each distinct text as a time, or as NaN."""
        if self._format and re.search(_HOUR_DIRECTIVE, self._format):
            seconds = _formatted(cells.texts, self._format)
        elif self._format:  # It is for the date, which a time of day may follow.
            parts = _split(cells.texts)
            seconds = _formatted(parts["day"], self._format) + _since_midnight(parts)
        elif (numbers := _as_numbers(cells)) is not None:
            seconds = self._notation(numbers)
        else:
            seconds = _spelt(cells.texts, self._formats)
        return np.where(np.isfinite(seconds), seconds, np.nan)


def are_dates(texts: pl.Series) -> bool:
    """Whether most of some distinct texts spell a date, with or without a time of day."""
    sample = texts.filter(texts != "").sort().head(200)
    if not sample.str.contains(r"\d\D+\d").any():
        return False
    read = np.isfinite(_spelt(sample, _DAY_FIRST)) | np.isfinite(_spelt(sample, _MONTH_FIRST))
    return bool(read.mean() > 0.5)


def are_times_of_day(texts: pl.Series) -> bool:
    """Whether most of some distinct texts are like `14:05:00`, with no date."""
    return share_matching(texts, _TIME_OF_DAY) > 0.5


def look_like_times(texts: pl.Series) -> bool:
    """Whether most have the numbers of a date and a time of day, in whatever spelling."""
    sample = texts.head(200)
    return share_matching(sample, _FOUR_NUMBERS) > 0.5 and not are_times_of_day(sample)


def are_instants(numbers: Doubles) -> bool:
    """Whether numbers are dates, or large enough to be Unix times and not durations."""
    given = numbers[np.isfinite(numbers)]
    return bool(len(given) and (np.median(given) > 19_000_000 or calendar_notation(given)))


def _as_numbers(cells: Cells) -> Doubles | None:
    sample = cells.texts.head(100)
    if share_matching(sample, r"\d[-/:]\d|[A-Za-z]{3}|\..*\.") > 0.5:
        return None
    numbers, problems = cells.try_numbers()
    return numbers if len(problems) <= len(numbers) / 2 else None


def _formatted(texts: pl.Series, time_format: str) -> Doubles:
    texts = texts.str.strip_chars()
    if re.search("%-?[HI]", time_format) and not re.search("%-?M", time_format):
        # polars reads no hour without its minute.
        texts, time_format = texts + " 00", time_format + " %M"
    try:
        moments = texts.str.to_datetime(
            time_format.replace(".%f", "%.f"), time_unit="us", strict=False
        )
    except pl.exceptions.PolarsError:
        return np.full(len(texts), np.nan)
    return (moments.dt.epoch("us") / 1e6).to_numpy()


def _split(texts: pl.Series) -> pl.DataFrame:
    return texts.str.strip_chars().str.extract_groups(_MOMENT).struct.unnest()


def _spelt(texts: pl.Series, formats: tuple[str, ...]) -> Doubles:
    parts = _split(texts)
    midnights = {day: _midnight(day, formats) for day in parts["day"].drop_nulls().unique()}
    days = parts["day"].replace_strict(midnights, default=None, return_dtype=pl.Float64)
    return np.asarray(days.to_numpy() + _since_midnight(parts))


def _since_midnight(parts: pl.DataFrame) -> Doubles:
    """In seconds, less the zone's offset. `parts` are from `_split`."""

    def part(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    afternoon = pl.col("half").str.to_lowercase() == "p"
    hour = (part("hour") % 12 + 12 * afternoon).fill_null(part("hour"))
    zone = 3600 * part("zone_hour") + 60 * part("zone_minute")
    seconds = (3600 * hour + 60 * part("minute") + part("second")) - pl.when(
        pl.col("sign") == "-"
    ).then(-zone).otherwise(zone)
    on_clock = (hour <= 24) & (part("minute") < 60) & (part("second") < 61)
    return parts.select(pl.when(on_clock).then(seconds)).to_series().to_numpy()


def _midnight(day: str, formats: tuple[str, ...]) -> float | None:
    words = " ".join(re.findall(r"[A-Za-z]+|[0-9]+", _NOISE.sub("", day)))
    if words.count(" ") == 2:
        for time_format in formats:
            with suppress(ValueError):
                return datetime.strptime(words, time_format).replace(tzinfo=UTC).timestamp()
    return None
