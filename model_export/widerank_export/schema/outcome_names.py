"""Whether a column's name is that of something a user does with an item once it is shown."""

from enum import Enum, auto

from widerank_export.schema.names import words_of

_ACTIONS = frozenset(
    """click tap like dislike love hate favorite favourite fav follow subscribe comment reply share
    forward repost retweet save bookmark collect play watch view read listen dwell stay scroll
    finish complete completion skip enter visit engage engagement download install purchase buy
    order checkout convert conversion rating vote upvote hide positive label target clicked tapped
    liked disliked favorited commented shared saved played watched viewed listened scrolled
    finished completed skipped engaged purchased bought ordered converted rated reading viewing
    playtime watchtime readtime dwelltime revenue spent add added""".split()  # noqa: SIM905
)
_MEASURES = frozenset(
    """time duration ms s sec secs seconds millis minutes percentage percent pct ratio fraction
    depth progress value amount""".split()  # noqa: SIM905
)
_FILLERS = frozenset(
    """is was did has next long short full valid effective profile page flag to cart
    wishlist""".split()  # noqa: SIM905
)
_CONTEXT = frozenset(
    """count cnt counts num n rate ctr cvr avg average mean median max min sum total d h w day days
    week weeks month months hour hours last prev previous past prior before ever already recent
    hist history historical lifetime since pred predicted expected estimated prob probability score
    user item author logged login stock eligible available enabled allowed can member subscriber
    """.split()  # noqa: SIM905
)
_AMOUNTS = frozenset(["dwell", "playtime", "watchtime", "readtime", "dwelltime"])
_AMBIGUOUS = frozenset(["has", "target", "order", "rating", "label", "complete"])


class Naming(Enum):
    """From the likeliest outcome to the least likely."""

    OUTCOME = auto()
    """It can hardly be anything else, such as `is_like` or `play_time_ms`."""
    SUGGESTIVE = auto()
    """It may be one, such as `rating` or `has_purchased`."""
    NEUTRAL = auto()
    KNOWN_BEFORE = auto()
    """A history, a prediction or a state, such as `user_like_count`, `ctr_7d` or `in_stock`."""


def naming(name: str, is_flag: bool) -> Naming:
    """`is_flag` says that the column holds only true and false, however they are spelt."""
    words = set(words_of(name))
    if words & _CONTEXT:
        return Naming.KNOWN_BEFORE
    if not words & _ACTIONS:
        return Naming.NEUTRAL
    is_plain = words <= _ACTIONS | _MEASURES | _FILLERS and not words & _AMBIGUOUS
    is_measured = is_flag or bool(words & (_MEASURES | _AMOUNTS))
    return Naming.OUTCOME if is_plain and is_measured else Naming.SUGGESTIVE
