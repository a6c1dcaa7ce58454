import shutil
import time

import polars as pl
import pytest

from tests.support.erasure import GONE, OPTIONS
from widerank_export import train
from widerank_export.dataset.synthetic import app_store_log


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Its log ends an hour ago. The most active user is the one to forget."""
    folder, rows = tmp_path_factory.mktemp("trained"), app_store_log(4000)
    theirs = pl.col("user_id") == rows["user_id"].mode().sort()[0]
    rows.with_columns(
        pl.col("timestamp") + (int(time.time()) - 3600 - rows["timestamp"].max()),
        user_id=pl.when(theirs).then(pl.lit(GONE)).otherwise("user_id"),
    ).write_csv(folder / "log.csv")
    train(folder / "log.csv", folder / "models", **OPTIONS)
    return folder


@pytest.fixture
def site(trained, tmp_path):
    return shutil.copytree(trained / "models", tmp_path / "site")
