import os
import signal
import subprocess

from tests.support.logs import coin_flips, write_log
from tests.support.server import COMMAND, run, wait_for
from widerank.scratch import scratch_folder


def test_the_next_run_removes_a_killed_trainings_folder_but_not_a_running_ones(tmp_path):
    (temporary := tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(temporary)}
    log = write_log(tmp_path / "log.csv", label=coin_flips(600), color=["red", "blue", "tan"] * 200)

    def folders():
        return [path.parent for path in temporary.glob("widerank-*/data-*")]

    def next_run():
        done = run("init", log, "--label", "label", "--out", tmp_path / "config.toml", env=env)
        assert done.returncode == 0, done.stderr

    train = [*COMMAND, "train", log, "--label", "label", "--out", tmp_path / "models"]
    with subprocess.Popen(train, env=os.environ | env) as training:
        try:
            left = wait_for(folders)
            training.send_signal(signal.SIGSTOP)
            next_run()
            assert folders() == left
        finally:
            training.kill()
    assert folders() == left
    next_run()
    assert not list(temporary.glob("widerank-*"))


def test_only_a_scratch_folder_is_ever_swept(tmp_path):
    (kept := tmp_path / "kept").mkdir()
    (kept / ".lock").touch()
    (tmp_path / ".widerank-scratch-link").symlink_to(kept)
    (tmp_path / ".widerank-scratch-notes").mkdir()
    before = set(tmp_path.rglob("*"))
    with scratch_folder(tmp_path) as first, scratch_folder(tmp_path):
        assert first.is_dir()
    assert set(tmp_path.rglob("*")) == before
