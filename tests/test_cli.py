"""What all commands share."""

import fcntl
import json
import os
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from tests.support.server import COMMAND, run, wait_for
from widerank_export.commands.evaluate import app as evaluate
from widerank_export.commands.train import app as train
from widerank_export.dataset.synthetic import app_store_log


def test_help_imports_nothing_heavy_and_training_says_what_to_install(tmp_path):
    def without(modules, *arguments):
        script = f"import sys; sys.modules.update(dict.fromkeys({modules}))\n"
        script += "from widerank.cli import main; main()"
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)

    assert "serve" in without(["numpy", "onnxruntime", "fastapi", "torch"], "--help").stdout
    result = without(["torch", "polars"], "train", "log.csv", "--label", "click", "--out", "m")
    assert result.returncode == 1
    assert "pip install --constraint constraints.txt '.[train]'" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_server_imports_no_client_that_it_was_not_asked_to_use():
    script = (
        "import sys, widerank.commands.serve, widerank.transports.http.app\n"
        "print(*sys.modules.keys() & {'redis', 'opentelemetry.sdk', 'obstore', 'fastapi'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "fastapi\n"


def test_the_version_is_the_distributions():
    assert run("--version").stdout == f"widerank {version('widerank')}\n"


def test_a_mistyped_command_gets_a_suggestion():
    assert "Did you mean 'train'?" in run("trian").stderr


def test_a_file_that_cannot_be_opened_is_named_in_one_line(tmp_path):
    result = run("init", "log.csv", "--config", tmp_path / "no.toml")

    assert result.stderr == f"error: {tmp_path / 'no.toml'}: No such file or directory\n"


def test_train_says_when_it_passes_over_a_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "widerank.toml").write_text('[data]\nlabel = "click"')

    result = CliRunner().invoke(train, ["log.csv", "--out", "models"])

    assert "widerank.toml is not used" in result.stderr
    assert "no label column" in str(result.exception)


def test_evaluate_takes_another_label_column(models, tmp_path):
    log, path = app_store_log(1000), tmp_path / "log.csv"
    log.with_columns(skipped=1 - log["click"]).write_csv(path)

    def auc(*options):
        result = CliRunner().invoke(evaluate, [str(models), str(path), "--json", *options])
        return json.loads(result.stdout)["auc"]

    assert auc("--label", "skipped") == pytest.approx(1 - auc())
    assert auc() != pytest.approx(0.5)


def test_a_sigterm_that_lands_in_a_finaliser_still_stops_a_command():
    script = """
import signal, time
from widerank.cli import exit_on_sigterm

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

exit_on_sigterm()
Garbage()
time.sleep(30)
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    assert (ended.returncode, ended.stderr) == (128 + signal.SIGTERM, b"")


def test_sigterm_leaves_no_scratch_files(tmp_path):
    log, scratch = tmp_path / "log.csv", tmp_path / "scratch"
    app_store_log(1000).write_csv(log)
    scratch.mkdir()
    command = [*COMMAND, "init", log, "--label", "click", "--out", tmp_path / "widerank.toml"]
    # The summary is printed while the scratch folder exists, and a full pipe holds it there.
    reading, writing = os.pipe()
    os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
    with (
        subprocess.Popen(command, stdout=writing, env=os.environ | {"TMPDIR": scratch}) as init,
        os.fdopen(reading, "rb") as output,
    ):
        os.close(writing)
        wait_for(lambda: any(scratch.glob("widerank-*/*")))
        init.terminate()
        output.read()

    assert init.returncode == 128 + signal.SIGTERM
    assert list(scratch.glob("widerank-*")) == []
