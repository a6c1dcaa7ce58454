"""The rules that every command's options and paths share."""

import tomllib

import polars as pl
import pytest
import torch
from typer.testing import CliRunner

import widerank_export
from tests.support.logs import coin_flips, write_log
from widerank import Ranker
from widerank.cli import app
from widerank.errors import InputError
from widerank.serving.settings import Settings


def run(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    columns = {name: coin_flips(300, seed) for seed, name in enumerate(["click", *"abcd"])}
    return write_log(tmp_path / "log.csv", **columns)


def test_lists_accumulate_and_init_writes_the_reading_options(log):
    log.write_text(log.read_text().partition("\n")[2].replace(",", "::"))
    reading = "--separator :: --columns click,a --columns=b,c,d"
    run(f"init log.csv --label click --ignore a,b --ignore c {reading}")
    data = tomllib.loads(log.with_name("widerank.toml").read_text())["data"]
    assert (data["ignore"], data["columns"]) == ([*"abc"], ["click", *"abcd"])
    assert "rows train" in run("init log.csv --config widerank.toml --out again.toml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train log.csv --out m --time a --time=b", "--time is given twice"),
        ("features load --users a --users b", "--users is given twice"),
        ("serve --drift --no-drift", "--no-drift is given twice"),
        ("init log.csv --label click --valid a.csv b.csv", "takes one path, but b.csv"),
        ("init --items a.csv b.csv log.csv --label click", "takes one path, but b.csv"),
    ],
)
def test_no_value_is_dropped_or_taken_for_a_log(line, message):
    with pytest.raises(InputError, match=message):
        run(line)


def test_a_single_log_may_follow_a_path_option(log):
    log.with_name("valid.csv").write_text(log.read_text())
    assert "300 validate" in run("init --label click --valid valid.csv log.csv")


@pytest.mark.parametrize(
    "line",
    [
        "train log.csv --label click --out https://bucket/models",
        "init ftp://bucket/*.csv --label click",
        "init log.csv --label click --valid https://bucket/a.csv",
        "init log.csv --label click --out https://bucket/a.toml",
        "init log.csv --config https://bucket/a.toml",
        "init log.csv --config configs/url.toml",
        "dataset logs --out https://bucket/a.csv",
        "dataset https://bucket/logs --out a.csv",
        "evaluate https://bucket/models log.csv",
        "models list https://bucket/models",
    ],
)
def test_a_url_is_not_a_local_path(log, line):
    log.with_name("configs").mkdir()
    (log.parent / "configs/url.toml").write_text(
        '[data]\nlabel = "click"\nvalid = "https://b/a.csv"'
    )
    with pytest.raises(InputError, match="is a URL"):
        run(line)
    assert {path.name for path in log.parent.iterdir()} == {"log.csv", "configs"}


def test_a_url_is_refused_from_python_and_in_settings():
    with pytest.raises(InputError, match="is a URL"):
        Ranker.load("https://bucket/models")
    with pytest.raises(InputError, match="is a URL"):
        Settings.of(models="models", log_dir="https://bucket/logs")


def test_a_private_log_gives_a_private_repository_and_private_scores(log):
    log.chmod(0o600)
    models, options = log.with_name("models"), {"label": "click", "model": "wide", "epochs": 1}
    widerank_export.train(log, models, **options)
    assert models.stat().st_mode & 0o077 == 0
    models.chmod(0o750)
    widerank_export.train(log, models, **options)
    assert models.stat().st_mode & 0o777 == 0o750

    (log.parent / "lake/day=1").mkdir(parents=True)
    pl.read_csv(log).write_parquet("lake/day=1/0.parquet")
    (log.parent / "lake/day=1/0.parquet").chmod(0o600)
    for name, read in {"out.parquet": pl.read_parquet, "out.jsonl": pl.read_ndjson}.items():
        run(f"score models lake --out {name}")
        assert log.with_name(name).stat().st_mode & 0o077 == 0
        assert read(name).drop("score").equals(pl.read_csv(log).with_columns(day=pl.lit("1")))


def test_a_private_table_makes_the_repository_of_your_own_network_private(log):
    class Sum(torch.nn.Module):
        def forward(self, user, impression, item):
            return torch.cat([user, impression, item], 1).float().sum(1)

    users = write_log(log.with_name("users.csv"), a=[0, 1], age=[20, 30])
    users.chmod(0o600)
    log.chmod(0o644)
    with widerank_export.encoded(log, label="click", user_id="a", users=users) as data:
        widerank_export.publish(Sum(), data, "models")
    assert log.with_name("models").stat().st_mode & 0o077 == 0
