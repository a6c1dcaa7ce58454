"""What every key in Redis begins with. Deployments with different prefixes share nothing."""

import re

from widerank.errors import InputError, quoted

DEFAULT_PREFIX = "widerank"


def checked_prefix(prefix: str) -> str:
    """Without any final colon. Braces are refused, as they would put all keys on one node."""
    if not re.fullmatch(r"\w[\w.:-]{0,99}", prefix, re.ASCII):
        raise InputError(
            f"--redis-prefix {quoted(prefix)} cannot be used; give up to 100 letters, digits "
            "and . _ : -, such as shop-eu"
        )
    return prefix.rstrip(":")
