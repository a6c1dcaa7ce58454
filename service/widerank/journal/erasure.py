"""Erases users from a log folder, while servers go on writing to it."""

import gzip
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, NoReturn, get_args

import msgspec
import numpy as np
from filelock import FileLock

from widerank.errors import InputError
from widerank.features.contract import Array
from widerank.features.forgotten import FORGOTTEN_FILE, Forgotten
from widerank.features.values import id_token
from widerank.features.vocabulary import token_hash
from widerank.journal.events import FolderEvents
from widerank.journal.files import DRAFT_SUFFIX, lock, replacing
from widerank.journal.records import FORMAT, Reaction, Stream
from widerank.journal.users import answer_without, decode_outline
from widerank.signals.anonymising import Anonymiser

_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*"|-?[0-9][0-9.]*')
_LINE = np.dtype([("request", "u8"), ("user", "u8"), ("item", "u8"), ("time", "f8")])

_decode_reaction = msgspec.json.Decoder(Reaction).decode


class ErasedLines(NamedTuple):
    impressions: int
    feedback: int
    events: int


class _Header(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class _File:
    path: Path
    lines: Array
    """Of each line, hashes of its ids, with 0 for one that it lacks, and its time."""
    unclear: list[int]
    """The lines that are torn, or have several users, and that have to change."""


class LogFolder:
    """What was given to `serve --log-dir`, with any folders in it."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder; name the one given to `serve --log-dir`")
        self.root = root

    def forgotten(self) -> Forgotten:
        path = self.root / FORGOTTEN_FILE
        return Forgotten.decode(path.read_bytes() if path.exists() else None, path)

    def record(self, forgotten: Forgotten) -> None:
        """Add to the folder's record, which the servers that log to it follow."""
        with self._locked():
            recorded = self.forgotten()
            if (both := recorded | forgotten) is not recorded:
                with replacing(self.root / FORGOTTEN_FILE, like=self.root) as file:
                    file.write(both.encode() + b"\n")
                os.utime(self.root / FORGOTTEN_FILE)

    def erase(self, forgotten: Forgotten) -> ErasedLines:
        with self._locked():
            paths = self._paths()
            for draft in (path for path in paths if path.name.endswith(DRAFT_SUFFIX)):
                draft.unlink()  # Left by a run that was killed.
            answers, reactions = (
                [_read(path, stream, forgotten) for path in paths if _is_of(stream, path)]
                for stream in ("impressions", "feedback")
            )
            owners = _Owners(answers, reactions, forgotten)
            # Feedback goes first. If this is killed, the impressions still say whose the rest is.
            feedback = sum(
                _rewrite(file, owners.theirs(file.lines), forgotten) for file in reactions
            )
            impressions = sum(
                _rewrite(file, forgotten.among(file.lines["user"]), forgotten) for file in answers
            )
            events = 0
            for folder in {path.parent for path in paths if path.suffix == ".events"}:
                FolderEvents(folder.parents[1], folder.name).rewrite(
                    change := Anonymiser(forgotten)
                )
                events += change.events
        return ErasedLines(impressions, feedback, events)

    def unsearched(self) -> list[Path]:
        """Log files that were renamed or compressed in a way that `erase` does not read."""
        return [
            path
            for path in self._paths()
            for stream in get_args(Stream)
            if path.match(f"{stream}-*.jsonl*") and not _is_of(stream, path)
        ]

    def _locked(self) -> FileLock:
        return FileLock(self.root / ".forget.lock")

    def _paths(self) -> list[Path]:
        """Links are followed. A folder or a log that has several names is listed under one."""

        def unreadable(error: OSError) -> NoReturn:
            raise InputError(f"cannot list {error.filename} ({error.strerror}); run as its owner")

        paths: list[Path] = []
        seen: set[tuple[str, bool]] = set()

        def is_new(path: Path) -> bool:
            is_log = any(_is_of(stream, path) for stream in get_args(Stream))
            is_broken_link = path.is_symlink() and not path.exists()
            if (key := (os.path.realpath(path), is_log)) in seen or is_broken_link:
                return False
            seen.add(key)
            return True

        is_new(self.root)
        for parent, folders, names in os.walk(self.root, onerror=unreadable, followlinks=True):
            folders[:] = [name for name in folders if is_new(Path(parent, name))]
            paths += filter(is_new, (Path(parent, name) for name in names))
        return sorted(paths)


class _Owners:
    """Feedback that names no user belongs to the latest answer with its request's id and item."""

    def __init__(self, answers: list[_File], reactions: list[_File], forgotten: Forgotten) -> None:
        self._forgotten = forgotten
        none = np.zeros(0, np.uint64)
        theirs = [x.lines["request"][forgotten.among(x.lines["user"])] for x in answers]
        unnamed = [x.lines["request"][x.lines["user"] == 0] for x in reactions]
        requests = np.concatenate([none, *theirs])
        self._requests = np.concatenate([none, *(x[np.isin(x, requests)] for x in unnamed)])
        # Clients may have used the same ids for other users' requests.
        self._answers: dict[tuple[int, int], list[tuple[float, bool]]] = defaultdict(list)
        for file in answers:
            if numbers := set(np.flatnonzero(np.isin(file.lines["request"], self._requests))):
                with _lines(file.path) as lines:
                    for line in (line for number, line in enumerate(lines) if number in numbers):
                        self._add(line)

    def theirs(self, reactions: Array) -> Array:
        found = self._forgotten.among(reactions["user"])
        unnamed = (reactions["user"] == 0) & np.isin(reactions["request"], self._requests)
        for place in np.flatnonzero(unnamed):
            request, _, item, time = reactions[place].item()
            answers = sorted(self._answers.get((request, item), ()))
            earlier = [answer for answer in answers if answer[0] <= time] or answers[:1]
            found[place] = any(is_theirs for _, is_theirs in earlier[-1:])
        return found

    def _add(self, line: bytes) -> None:
        answer = decode_outline(line)
        request, is_theirs = token_hash(answer.request_id), answer.user() in self._forgotten
        for item in msgspec.json.decode(answer.ids):
            self._answers[request, _key(item)].append((answer.time, is_theirs))


def _key(sent_id: object) -> int:
    return token_hash(token) if (token := id_token(sent_id)) else 0


def _is_of(stream: str, path: Path) -> bool:
    return path.name.startswith(f"{stream}-") and path.name.endswith((".jsonl", ".jsonl.gz"))


@contextmanager
def _lines(path: Path) -> Iterator[Iterator[bytes]]:
    """Of a file to which no worker appends meanwhile."""
    try:
        with path.open("r+b" if os.access(path, os.W_OK) else "rb", 1 << 20) as file:
            lock(file.fileno())  # NFS locks only a file that is open for writing.
            yield iter(gzip.GzipFile(fileobj=file, mode="rb") if path.suffix == ".gz" else file)
    except FileNotFoundError:
        raise InputError(f"{path} was moved while it was read; run this again") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path} ({error}); mend or delete it") from None


def _read(path: Path, stream: str, forgotten: Forgotten) -> _File:
    rows, unclear = [], []
    with _lines(path) as lines:
        for number, line in enumerate(lines):
            try:
                if stream == "feedback":
                    reaction = _decode_reaction(line)
                    found, request, time = reaction.format, reaction.request_id, reaction.time
                    user, item = _key(reaction.user), _key(reaction.id)
                else:
                    answer, user, item = decode_outline(line), 0, 0
                    found, request, time = answer.format, answer.request_id, answer.time
                    if not answer.candidates_name_users():
                        user = _key(answer.user())
                    elif answer_without(line, forgotten) is not line:
                        unclear.append(number)
                rows.append((token_hash(request), user, item, time))
            except (ValueError, RecursionError):
                found = _format_of(line)
                rows.append((0, 0, 0, 0))
                if _mentions(line, forgotten):
                    unclear.append(number)
            if found > FORMAT:
                raise InputError(f"{path} has format {found}; upgrade widerank")
    return _File(path, np.array(rows, _LINE), unclear)


def _format_of(line: bytes) -> int:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(line, type=_Header).format
    return FORMAT


def _mentions(torn: bytes, forgotten: Forgotten) -> bool:
    """No reader uses a torn line, so it goes if any value in it could be a forgotten id."""
    for scalar in _SCALAR.findall(torn.rstrip() + b'"'):
        with suppress(ValueError):
            if msgspec.json.decode(scalar) in forgotten:
                return True
    return False


def _rewrite(file: _File, dropped: Array, forgotten: Forgotten) -> int:
    """Returns how many lines changed. Those that were appended since the file was read stay."""
    numbers, unclear = set(np.flatnonzero(dropped).tolist()), set(file.unclear)
    if not (numbers or unclear):
        return 0
    # The lock outlasts the renaming. A worker that waited for it then starts a new file.
    with _lines(file.path) as lines, replacing(file.path.resolve()) as draft, ExitStack() as stack:
        write = draft.write
        if file.path.suffix == ".gz":
            write = stack.enter_context(gzip.GzipFile("", "wb", 6, draft)).write
        for number, line in enumerate(lines):
            if number in unclear:
                with suppress(ValueError, RecursionError):
                    write(answer_without(line, forgotten))
            elif number not in numbers:
                write(line)
    return len(numbers | unclear)
