"""Several workers, and what happens when they or their supervisor fail."""

import os
import signal
import socket
from contextlib import suppress

import httpx
import psutil

from tests.support.server import wait_for

FAULTS = """
import ctypes, signal, threading, time

def hold_the_gil():
    ctypes.PyDLL(None).sleep(6)
    time.sleep(0.6)
    open(__file__ + ".loaded", "w").close()

signal.signal(signal.SIGUSR1, lambda *_: time.sleep(600))
signal.signal(signal.SIGUSR2, lambda *_: threading.Thread(target=hold_the_gil).start())
"""
"""SIGUSR1 blocks the event loop. SIGUSR2 does what loading a large model does."""


def test_frozen_workers_are_replaced_and_one_that_is_loading_is_not(serve, models, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTS)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    server = serve(models, "--workers", 3, env={"PYTHONPATH": path})
    wait_for(lambda: len(server.workers()) == 3)
    stopped, stuck, loading = map(psutil.Process, server.workers())

    try:
        loading.send_signal(signal.SIGUSR2)
        stuck.send_signal(signal.SIGUSR1)
        stopped.suspend()
        wait_for(lambda: not (stopped.is_running() or stuck.is_running()), timeout=30)
    finally:
        for worker in (stopped, stuck):
            with suppress(psutil.NoSuchProcess):
                worker.kill()

    wait_for(lambda: len(server.workers()) == 5)
    assert httpx.get(f"{server.url}/health/ready", trust_env=False).status_code == 200
    wait_for((tmp_path / "sitecustomize.py.loaded").exists, timeout=20)
    assert loading.is_running()
    replaced = {line["worker"] for line in server.logs() if line["message"] == "replacing a worker"}
    assert replaced == {stopped.pid, stuck.pid}
    assert any("sitecustomize.py" in line.get("stack", "") for line in server.logs())


def test_workers_end_when_their_supervisor_is_killed(serve, models, tmp_path):
    server = serve(models, "--workers", 2, "--drain-s", 60, env={"TMPDIR": str(tmp_path)})
    wait_for(lambda: len(server.workers()) == 2)
    workers = list(map(psutil.Process, server.workers()))

    def port_is_free():
        with suppress(OSError), socket.create_server(("127.0.0.1", server.port)):
            return True

    def ended(worker):
        with suppress(psutil.NoSuchProcess):
            return worker.status() == psutil.STATUS_ZOMBIE
        return True

    server.process.kill()
    try:
        wait_for(port_is_free, timeout=20)
        wait_for(lambda: all(map(ended, workers)), timeout=20)
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
