"""Looking for traces of forgotten users."""

import base64
import gzip
import re

from widerank.features.forgotten import NOBODY
from widerank.signals.subjects import id_keys


def forgotten(*ids):
    return NOBODY.with_keys(id_keys(ids))


def traces(user):
    """The id, and the hash that signals know it by."""
    return user.encode(), id_keys([user]).tobytes()


def files_with(folder, user):
    found = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".gz":
            content = gzip.decompress(content)
        if path.suffix == ".events":
            content += b"".join(map(base64.b64decode, re.findall(rb'"events":"(.*?)"', content)))
        if any(trace in content for trace in traces(user)):
            found.append(path.relative_to(folder).as_posix())
    return found


def keys_with(redis, user):
    """By Redis's own dump of each key, which shows the bytes of deleted stream entries too."""
    for node in redis.nodes:
        node.client.config_set("rdbcompression", "no")
    dumps = {key: key + (client.dump(key) or b"") for key, client in redis.keys("*").items()}
    return [key for key, dump in dumps.items() if any(trace in dump for trace in traces(user))]
