"""Keeps a written file as private as the files that it was made from."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from widerank.paths import BucketPath


def limit_readers(path: Path, inputs: Collection[Path]) -> bool:
    """Take access to `path` from users whose access to one of `inputs` its mode forbids.

    Returns whether any was taken. If only a group may read the inputs, `path` joins that group.
    """
    groups = {group for group in map(_readers_group, inputs) if group is not None}
    if not groups:
        return False
    if len(groups) == 1:
        with suppress(PermissionError):
            os.chown(path, -1, min(groups))
    status = path.stat()
    denied = stat.S_IRWXO if groups == {status.st_gid} else stat.S_IRWXO | stat.S_IRWXG
    if status.st_mode & denied:
        path.chmod(stat.S_IMODE(status.st_mode) & ~denied)
    return bool(status.st_mode & denied)


def _readers_group(path: Path) -> int | None:
    """None if anyone may read it, and -1 if only its owner may. A bucket counts as that private."""
    if isinstance(path, BucketPath):
        return -1
    status = path.stat()
    if status.st_mode & stat.S_IROTH:
        return None
    return status.st_gid if status.st_mode & stat.S_IRGRP else -1
