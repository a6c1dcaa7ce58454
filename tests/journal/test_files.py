import asyncio
import stat
import threading

from tests.support.journal import records
from tests.support.server import wait_for
from widerank.journal.files import Files
from widerank.journal.impressions import ImpressionLog
from widerank.ranking.query import Query
from widerank.scheduling.caller import Caller
from widerank.scheduling.scheduler import Scheduler


def test_files_rotate_between_lines_and_are_private(tmp_path):
    files = Files(tmp_path / "logs", "feedback", most_bytes=20)
    for number in range(10):
        files.append(b'{"n":%d}\n' % number)
    files.close()

    assert sorted(line["n"] for line in records(tmp_path / "logs", "feedback")) == list(range(10))
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("logs/*")] == [0o600] * 4
    assert stat.S_IMODE((tmp_path / "logs").stat().st_mode) == 0o700


def test_a_deleted_file_is_not_written_to(tmp_path):
    files = Files(tmp_path, "feedback")
    files.append(b'{"n":1}\n', durably=True)
    next(tmp_path.iterdir()).unlink()
    files.append(b'{"n":2}\n', durably=True)
    files.close()

    assert records(tmp_path, "feedback") == [{"n": 2}]


class StuckFiles(Files):
    def __init__(self, folder):
        super().__init__(folder, "impressions")
        self.freed = threading.Event()

    def append(self, lines):
        self.freed.wait()
        super().append(lines)


def test_behind_a_stuck_disk_impressions_are_dropped_and_counted(tmp_path, ranker):
    files, dropped = StuckFiles(tmp_path), []
    log = ImpressionLog(files, [], dropped.append, most_waiting=5_000)
    query = Query.of({"user_id": "u1"}, ["app1", "app2"])
    result = Scheduler(1).run(ranker.engine.job(query, Caller(0, "r"))).result

    async def answer_many():
        for _ in range(200):
            log.record(result)
            await asyncio.sleep(0)

    asyncio.run(answer_many())
    assert sum(dropped) > 300
    files.freed.set()
    wait_for(lambda: 2 * len(records(tmp_path, "impressions")) + sum(dropped) == 400)
    log.close()
