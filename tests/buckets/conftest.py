import uuid

import pytest

from loadtest.harness.s3 import BUCKET, Relay, S3Server, environment
from widerank.buckets import Bucket, in_parallel
from widerank.paths import location


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    if not S3Server.is_installed():
        pytest.skip("SeaweedFS (weed) is not on PATH; `make test` installs it with micromamba")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    yield server
    server.kill()


@pytest.fixture
def url(s3, monkeypatch):
    """An empty folder in the bucket, which this process and its children can reach."""
    for name, value in environment(s3.url).items():
        monkeypatch.setenv(name, value)
    return f"s3://{BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def bucket(url):
    return Bucket(location(url))


@pytest.fixture
def upload(bucket, url):
    """`upload(folder, name)` copies a folder as a sync tool would, and gives its URL."""

    def copy(folder, name):
        files = [path for path in folder.rglob("*") if path.is_file()]
        in_parallel(lambda path: bucket.upload(f"{name}/{path.relative_to(folder)}", path), files)
        return f"{url}/{name}"

    return copy


@pytest.fixture
def stored(upload, models):
    """The URL of a copy of `models`."""
    return upload(models, "models")


@pytest.fixture
def relay(s3):
    relay = Relay(s3)
    yield relay
    relay.close()
