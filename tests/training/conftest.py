import numpy as np
import pytest
from rich.console import Console

from widerank_export.dataset.prepare import prepare
from widerank_export.dataset.synthetic import app_store_log
from widerank_export.schema.config import DataConfig
from widerank_export.training.fit import TrainingJob, fit
from widerank_export.training.settings import parse_settings
from widerank_export.training.workers import Workers

QUICK = {"hidden": (32, 16), "embedding_dim": 8, "epochs": 2, "search_crosses": False}


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    """Encodes a frame whose label is `click`."""

    def encode(frame, previous=None, **config):
        folder = tmp_path_factory.mktemp("data")
        frame.write_parquet(folder / "log.parquet")
        config = DataConfig(**{"label": "click"} | config)
        return prepare([folder / "log.parquet"], config, folder, previous)

    return encode


@pytest.fixture(scope="session")
def store(prepared):
    return prepared(app_store_log(20_000))


@pytest.fixture(scope="session")
def fitted():
    """Trains a small network, without exporting it."""

    def train(data, *, console=None, checkpoint=None, warm_start=None, **options):
        settings = parse_settings(QUICK | {"batch_size": 256} | options)
        job = TrainingJob(data, settings, Workers(), warm_start=warm_start)
        return fit(job, console or Console(quiet=True), checkpoint)

    return train


@pytest.fixture(scope="session")
def served_logits():
    def logits(result, examples):
        return result.learner.logits(examples, np.arange(len(examples)), positioned=False)

    return logits
