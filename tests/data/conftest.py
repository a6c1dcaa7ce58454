import pytest

from tests.support.logs import coin_flips, write_log
from widerank_export.data.config import DataConfig
from widerank_export.data.prepare import prepare


@pytest.fixture
def prepared(tmp_path):
    """`prepared(*logs, previous=None, **settings)`; a log may be a path or a dict of columns."""

    def run(*logs, previous=None, **settings):
        paths = []
        for number, log in enumerate(logs):
            if isinstance(log, dict):
                labels = {"label": coin_flips(len(next(iter(log.values()))))}
                log = write_log(tmp_path / f"log{number}.csv", **(labels | log))
            paths.append(log)
        config = DataConfig(**({"label": "label"} | settings))
        return prepare(paths, config, tmp_path / "scratch", previous)

    return run
