"""What a column's name suggests about it."""

import re

from widerank.features.spec import Side

_CODE_WORDS = frozenset(
    """id ids uid uuid guid key code zip zipcode postcode postal plz sku isbn ean upc hash ip
    phone type kind class category cat genre group segment cluster status occupation gender brand
    city state country region store shop seller merchant author artist advertiser publisher
    campaign ad site domain app channel source device os browser language user item product
    userid itemid movieid productid adid""".split()  # noqa: SIM905
)
_COUNT_WORDS = frozenset(
    """n num count per by avg mean total price age since seconds minutes hours days distance
    views clicks on in""".split()  # noqa: SIM905
)
_QUANTITY_WORDS = frozenset(
    """amount cost budget bid revenue salary income gain loss score weight size length duration
    width height year ms bytes cnt sum cents""".split()  # noqa: SIM905
)
_TIME_WORDS = frozenset(["time", "timestamp", "ts", "date", "datetime", "at"])
TIME_UNITS = ("s", "sec", "ms", "millis", "us", "usec", "micros", "ns", "nanos", "utc")
_ROW_NAMES = re.compile(r"unnamed( \d+)*|index( level \d+)?|level 0|idx|row( number| num| no)?")
_OCCASION_ID = re.compile(r"(?:request|session|impression|event|trace)(?:id|uuid|guid)")
_OCCASIONS = ("request", "session", "impression", "trace")
_OWNERS = {
    Side.USER: re.compile(r"(?:user|customer|member|visitor|account|client|u)(?:id|uuid|key)?"),
    Side.ITEM: re.compile(r"(?:item|product|movie|article|video|track|ad|app)(?:id|key)?|sku|isbn"),
}


def names_codes(name: str) -> bool:
    """Whether whole numbers under this name are codes, whose order means nothing."""
    return _subject(name) in _CODE_WORDS


def names_version(name: str) -> bool:
    return _subject(name) == "version"


def names_time(name: str) -> bool:
    words = [word for word in words_of(name) if word not in TIME_UNITS]
    return words in (["hour"], ["day"]) or not _TIME_WORDS.isdisjoint(words[-1:])


def names_quantity(name: str) -> bool:
    return not (_COUNT_WORDS | _QUANTITY_WORDS | _TIME_WORDS).isdisjoint(words_of(name))


def names_row(name: str) -> bool:
    return bool(_ROW_NAMES.fullmatch(" ".join(words_of(name))))


def names_occasion(name: str, many_values: bool) -> bool:
    """`session_id` always does, but a `session` with few values may be the morning one."""
    joined = "".join(words_of(name))
    return bool(_OCCASION_ID.fullmatch(joined)) or (many_values and joined in _OCCASIONS)


def may_be_id(name: str, side: Side) -> bool:
    return bool(_OWNERS[side].fullmatch("".join(words_of(name))))


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]


def _subject(name: str) -> str:
    """The last word, unless the name is that of a count, like `clicks_per_user`."""
    letters = [word for word in words_of(name) if not word.isdigit()]
    return "" if not letters or _COUNT_WORDS.intersection(letters) else letters[-1]
