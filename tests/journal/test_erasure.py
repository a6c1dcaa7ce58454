import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from tests.support.forgotten import files_with, forgotten
from tests.support.journal import answer, reaction, records, write
from widerank.errors import InputError
from widerank.journal import erasure
from widerank.journal.erasure import LogFolder
from widerank.journal.files import Files

GONE = "gone-user"


def erase(folder, *users):
    return LogFolder(folder).erase(forgotten(*users or [GONE]))


def test_their_answers_and_feedback_go_in_any_spelling_and_others_stay(tmp_path):
    answers = [answer(f"r{n}", 10, [7], user=user) for n, user in enumerate([7, "7.0", "07", None])]
    named = reaction("unlogged", 11, 7) | {"user": " 7"}
    reactions = [*(reaction(f"r{n}", 11, "7") for n in range(4)), named]
    write(tmp_path, answers, reactions)
    assert erase(tmp_path, "7") == (2, 3, 0)
    assert records(tmp_path, "impressions") == answers[2:]
    assert records(tmp_path, "feedback") == reactions[2:4]
    assert erase(tmp_path, "7") == (0, 0, 0)


def test_feedback_on_a_reused_request_id_stays_with_its_own_user(tmp_path):
    answers = [
        answer("r", 10, ["a", "b"], user="other"),
        answer("r", 20, ["a"], user=GONE),
        answer("r", 30, ["a"], user="other"),
    ]
    kept = [reaction("r", 15, "a"), reaction("r", 25, "b"), reaction("r", 35, "a")]
    write(tmp_path, answers, [*kept, reaction("r", 25, "a")])
    erase(tmp_path)
    assert records(tmp_path, "feedback") == kept


def test_an_answer_for_several_users_keeps_the_others(tmp_path):
    layers = {
        "candidates": [{"user_id": GONE, "age": 33}, {"user_id": "other"}, {"age": 34}],
        "items": [{"country": "IS"}, {"country": "FR"}, {"country": "IS"}],
    }
    write(tmp_path, [answer("r", 10, ["a", "b", "c"], user=GONE, **layers)])
    erase(tmp_path)
    (left,) = records(tmp_path, "impressions")
    assert left["candidates"] == [{"user_id": None}, {"user_id": "other"}, {"user_id": None}]
    assert left["items"] == [{}, {"country": "FR"}, {}]
    assert files_with(tmp_path, GONE) == []


def test_compressed_nested_and_torn_files_keep_their_mode_and_age(tmp_path):
    kept = answer("b", 2, [1])
    folder = write(tmp_path / "replica" / "home", [answer("a", 1, [1], user=GONE), kept])
    plain, packed = folder / "impressions-a.jsonl", folder / "impressions-b.jsonl.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    with plain.open("a") as file:
        file.write('{"format":2,"context":{"user_id":"' + GONE)
    packed.chmod(0o640)
    os.utime(packed, (1e9, 1e9))
    erase(tmp_path)
    assert files_with(tmp_path, GONE) == []
    assert json.loads(gzip.decompress(packed.read_bytes())) == json.loads(plain.read_text()) == kept
    assert (packed.stat().st_mode & 0o777, packed.stat().st_mtime) == (0o640, 1e9)


def test_a_newer_format_is_refused_before_anything_changes(tmp_path):
    answers = [answer("a", 1, [1], user=GONE), {"format": 3, "who": GONE}]
    with pytest.raises(InputError, match="format 3"):
        erase(write(tmp_path, answers))
    assert records(tmp_path, "impressions") == answers


@pytest.mark.parametrize("files_done", [0, 1])
def test_a_second_run_finishes_one_that_was_cut_short(tmp_path, monkeypatch, files_done):
    write(tmp_path, [answer("a", 1, [1], user=GONE)], [reaction("a", 2, 1)])
    (tmp_path / ".impressions-a.jsonl.rewriting").write_text(GONE)
    steps = [erasure._rewrite] * files_done
    monkeypatch.setattr(erasure, "_rewrite", lambda *arguments: steps.pop()(*arguments))
    with pytest.raises(IndexError):
        erase(tmp_path)
    monkeypatch.undo()
    erase(tmp_path)
    assert files_with(tmp_path, GONE) == records(tmp_path, "feedback") == []


def test_a_writer_loses_no_line_even_if_its_file_has_another_link(tmp_path):
    logs, done = tmp_path / "logs", Event()
    files = Files(logs, "impressions")

    def append(number, user):
        files.append(json.dumps(answer(str(number), 1, [1], user=user)).encode() + b"\n")

    def keep_writing():
        count = 0
        while not done.wait(0.0002):
            append(count := count + 1, "other")
            append(0, GONE)
        return count

    append(0, GONE)
    os.link(next(logs.iterdir()), tmp_path / "backup")
    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(keep_writing)
        for _ in range(15):
            erase(logs)
        done.set()
    files.close()
    erase(logs)
    numbers = sorted(int(line["request_id"]) for line in records(logs, "impressions"))
    assert numbers == list(range(1, written.result() + 1))


def test_links_are_followed_and_a_file_with_two_names_is_erased_once(tmp_path):
    answers = [answer(f"r{n}", 10, [7], user=user) for n, user in enumerate([GONE, "u1", "u2"])]
    logs, archive, disk = (write(tmp_path / name, answers) for name in ("logs", "archive", "disk"))
    (logs / "impressions-latest.jsonl").symlink_to("impressions-a.jsonl")
    (logs / "impressions-moved.jsonl").symlink_to(archive / "impressions-a.jsonl")
    (logs / "impressions-deleted.jsonl").symlink_to("nowhere")
    (logs / "old").symlink_to(disk)
    (disk / "loop").symlink_to(logs)
    assert erase(logs) == (3, 0, 0)
    assert (logs / "impressions-moved.jsonl").is_symlink()
    for folder in (logs, archive, disk):
        lines = (folder / "impressions-a.jsonl").read_text().splitlines()
        assert list(map(json.loads, lines)) == answers[1:]
