import shutil

import pytest

from loadtest.benchmarks.reference.heads import give_heads
from widerank import Ranker


@pytest.fixture(scope="session")
def several(models, tmp_path_factory):
    """A `Ranker` with the heads click, like and the amount watch_s."""
    copy = shutil.copytree(models, tmp_path_factory.mktemp("several") / "models")
    give_heads(copy / "1")
    return Ranker.load(copy)
