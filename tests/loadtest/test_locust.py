"""Locust patches the process that imports it, so it is only run as a command."""

import subprocess
import sys

from loadtest import ROOT

GENEROUS = ("--budget-ms", "30000")


def locust(server, models, folder, *options):
    command = [sys.executable, "-m", "locust", "--config", "loadtest/locust.conf"]
    command += ["--models", models, "--host", server.url, "--html", folder / "report.html"]
    command += ["--users", "3", "--run-time", "1", "--stop-timeout", "30", *options]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


def test_a_run_within_its_limits_passes_and_keeps_the_key_out_of_its_report(
    serve, models, tmp_path
):
    server = serve(models, env={"WIDERANK_API_KEY": "key-for-the-load-test"})
    done = locust(server, models, tmp_path, *GENEROUS, "--api-key", "key-for-the-load-test")
    assert done.returncode == 0, done.stderr
    report = (tmp_path / "report.html").read_text()
    assert "candidates" in report
    assert "key-for-the-load-test" not in report

    done = locust(server, models, tmp_path, *GENEROUS)
    assert done.returncode == 1
    assert "error share 1, limit 0.001: MISSED" in done.stderr


def test_a_missed_p99_fails_the_run(server, models, tmp_path):
    options = ["--scenario", "spike", "--sizes", "5000", "--max-p99-ms", "0.1"]
    done = locust(server, models, tmp_path, *GENEROUS, *options)
    assert done.returncode == 1
    assert "limit 0.1: MISSED" in done.stderr
    assert "error share 0, limit 0.001: met" in done.stderr
