import shutil
from pathlib import Path

import pytest

from loadtest.harness.s3 import leave_real_clouds_alone
from tests.support.logs import coin_flips, write_log
from tests.support.server import Server
from widerank import Ranker
from widerank_export.commands import collect_rarely
from widerank_export.dataset.prepare import prepare
from widerank_export.schema.config import DataConfig

collect_rarely()
leave_real_clouds_alone()

STORED = Path(__file__).parent / "stored"


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test ids: gzip and zip files hold a time, and workers' ids must match."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """A repository to read: version 1 is Wide & Deep in int8, on a synthetic app-store log.

    Users are u0 to u319 (country, age, installed), items are app0 to app39 (category, price), and
    device and hour vary by impression. installed is crossed with item_id.
    """
    return shutil.copytree(STORED / "format-1", tmp_path_factory.mktemp("shared") / "models")


@pytest.fixture
def own_models(models, tmp_path):
    """A copy of `models` to change."""
    return shutil.copytree(models, tmp_path / "models")


@pytest.fixture(scope="session")
def ranker(models):
    return Ranker.load(models)


@pytest.fixture(scope="session")
def server(models, tmp_path_factory):
    """A server on `models` with default settings, which tests share."""
    server = Server(tmp_path_factory.mktemp("server"), models)
    yield server
    server.stop()


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(models, *options, env=None)` starts a server that lasts for the test."""
    started = []

    def start(models, *options, env=None):
        started.append(Server(tmp_path_factory.mktemp("server"), models, *options, env=env))
        return started[-1]

    yield start
    for server in started:
        server.stop()


@pytest.fixture
def prepared(tmp_path):
    """`prepared(*logs, previous=None, live=None, **settings)`; a log is a path or columns."""

    def run(*logs, previous=None, live=None, **settings):
        paths = []
        for number, log in enumerate(logs):
            if isinstance(log, dict):
                labels = {"label": coin_flips(len(next(iter(log.values()))))}
                log = write_log(tmp_path / f"log{number}.csv", **(labels | log))
            paths.append(log)
        config = DataConfig(**({"label": "label"} | settings))
        return prepare(paths, config, tmp_path / "scratch", previous, live)

    return run
