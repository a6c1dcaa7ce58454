"""The check that every path from a user passes: on the command line, in a config or from Python."""

import os
import re
from pathlib import Path

from widerank.errors import InputError

# One slash is enough, because `Path` has already made `s3:/bucket` of `s3://bucket`.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")


def local_path(given: str | os.PathLike[str]) -> Path:
    """Refuses a URL, which would otherwise become a local folder with a name such as `s3:`."""
    if url := _URL.match(os.fspath(given)):
        # The rest is not shown, as it may hold a password or a signature.
        raise InputError(
            f"{url[1]}://… is a URL, and only local paths are supported; "
            "give a local path, and copy the files or mount the bucket"
        )
    return Path(given)
