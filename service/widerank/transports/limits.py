"""What a request may hold, whatever its protocol."""

import re

MAX_TEXT = 65_536
MAX_LIST = 10_000
MAX_VALUES = 2_500_000
"""In one request. It bounds the memory that parsing takes."""

USABLE_ID = re.compile(rb"[!-~]{1,200}")
"""A client's request id that is safe to send back in a header."""
