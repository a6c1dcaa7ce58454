"""Keeps several worker processes running, and replaces those that die or freeze.

Time is counted in checks and never read from a clock, so that a pause of the whole machine or
container does not look like a frozen worker.
"""

import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from multiprocessing import get_context
from multiprocessing.connection import Connection
from multiprocessing.reduction import DupFd
from typing import Any

from widerank import sharing
from widerank.errors import WiderankError
from widerank.serving.settings import Settings
from widerank.telemetry import shared_values
from widerank.telemetry.logs import start_logging
from widerank.transports.http.server.worker import FINISH_SECONDS, Worker, exit_on_sigterm

_CHECK_SECONDS = 0.25
_FROZEN_CHECKS = 20
_SILENT_CHECKS = 240
"""Loading a model can hold the GIL, and so silence a healthy worker, for a long time."""
_RETRY_SECONDS = 2
_SPAWN = get_context("spawn")


class _Shared:
    """The files in memory that every worker inherits: the table of blocks, then their metrics."""

    def __init__(self, files: Sequence[FileIO]) -> None:
        self._files = files

    def __getstate__(self) -> list[Any]:
        return [DupFd(file.fileno()) for file in self._files]

    def __setstate__(self, inherited: list[Any]) -> None:
        self._files = [FileIO(descriptor.detach(), "r+") for descriptor in inherited]

    def join(self, place: int) -> None:
        table, *metrics = self._files
        sharing.join(table, place)
        shared_values.share(metrics, place)


def supervise(settings: Settings, listener: socket.socket) -> None:
    """Run the workers until SIGTERM or SIGINT. Raises if one ends before any has started."""
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: signals.append(received))
    places = range(settings.worker_count)
    shared = _Shared([sharing.new_table(len(places)), *(shared_values.new_file() for _ in places)])
    children = [_Child(settings, listener, shared, place) for place in places]
    any_started = False
    try:
        while not signals:
            faults = [child.check() for child in children]
            any_started = any_started or any(child.started for child in children)
            for place, (child, fault) in enumerate(zip(children, faults, strict=True)):
                if fault and not signals:
                    if not any_started:
                        raise WiderankError("a worker could not start; its reason is above")
                    pid = child.process.pid
                    start_logging().write("error", "replacing a worker", worker=pid, cause=fault)
                    child.process.kill()
                    child.process.join(1)
                    delay = 0 if child.started else _RETRY_SECONDS
                    children[place] = _Child(settings, listener, shared, place, delay)
            time.sleep(_CHECK_SECONDS)
    finally:
        listener.close()
        for child in children:
            child.process.terminate()
        deadline = time.monotonic() + settings.drain_s + FINISH_SECONDS + 5
        for child in children:
            child.process.join(0 if child.stopped() else max(0, deadline - time.monotonic()))
            child.process.kill()


class _Child:
    """The supervisor's side of a worker process."""

    def __init__(
        self,
        settings: Settings,
        listener: socket.socket,
        shared: _Shared,
        place: int,
        delay: float = 0,
    ) -> None:
        self._pipe, far_end = _SPAWN.Pipe()
        arguments = (settings, listener, shared, place, far_end, delay)
        self.process = _SPAWN.Process(target=_work, args=arguments)
        self.process.start()
        far_end.close()
        self.started = False
        self._silent_checks = 0

    def check(self) -> str | None:
        """Why the worker must be replaced, if it must."""
        self._silent_checks += 1
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                self.started |= self._pipe.recv()
                self._silent_checks = 0
        if (code := self.process.exitcode) is not None:
            return (
                f"it was killed by signal {-code}" if code < 0 else f"it exited with status {code}"
            )
        if self._silent_checks >= _FROZEN_CHECKS and self.stopped():
            return "it was stopped by a signal"
        if self._silent_checks >= _SILENT_CHECKS and self.started:
            return "it does not respond"
        return None

    def stopped(self) -> bool:
        with suppress(ChildProcessError, AttributeError):  # macOS has `waitid` from Python 3.13.
            flags = os.WSTOPPED | os.WNOHANG | os.WNOWAIT
            return os.waitid(os.P_PID, self.process.pid or 0, flags) is not None
        return False


def _work(
    settings: Settings,
    listener: socket.socket,
    shared: _Shared,
    place: int,
    pipe: Connection,
    delay: float,
) -> None:
    """A worker process, from start to end."""
    exit_on_sigterm()
    watchdog = _Watchdog(pipe)
    watchdog.start()
    shared.join(place)
    with suppress(KeyboardInterrupt):
        time.sleep(delay)
        try:
            watchdog.worker = Worker(settings, watchdog.report_start)
        except (WiderankError, OSError) as error:
            sys.exit(f"error: {error}")
        watchdog.worker.run([listener])


class _Watchdog(threading.Thread):
    """A worker's thread that sends heartbeats, and ends the worker if its event loop is stuck or
    its supervisor is gone. It needs the GIL to count, so a long native call is not held against
    the loop."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__(name="watchdog", daemon=True)
        self._pipe = pipe
        self.worker: Worker | None = None

    def report_start(self) -> None:
        """At once, so that a worker which dies before its next heartbeat is replaced."""
        with suppress(OSError):
            self._pipe.send(True)

    def run(self) -> None:
        last_progress = stuck_checks = 0
        with suppress(OSError):
            # The supervisor sends nothing, so the pipe is readable only once it has died.
            while not self._pipe.poll(_CHECK_SECONDS):
                worker = self.worker
                self._pipe.send(False)  # Only a heartbeat.
                if worker and worker.started and not worker.should_exit:
                    stuck_checks = stuck_checks + 1 if worker.progress == last_progress else 0
                    last_progress = worker.progress
                if stuck_checks >= _FROZEN_CHECKS:
                    _log_stuck_loop()
                    os._exit(1)
        if self.worker and self.worker.started:
            self.worker.stop_listening()
            time.sleep(_FROZEN_CHECKS * _CHECK_SECONDS)  # A healthy worker exits before this ends.
        os._exit(1)


def _log_stuck_loop() -> None:
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    stack = "".join(traceback.format_stack(frame))
    start_logging().write("error", "the event loop is stuck", stack=stack)
    time.sleep(_CHECK_SECONDS)  # Another thread writes the log.
