"""Starting, pinning, measuring and ending child processes. Linux only."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from loadtest import ROOT

Command = Sequence[object]

WIDERANK = (sys.executable, "-m", "widerank")
CORES = tuple(sorted(os.sched_getaffinity(0)))
SERVER_CORE, GENERATOR_CORE = CORES[-1:], CORES[:1]

_LOG_TAIL = 3000


@dataclass(frozen=True)
class Finished:
    seconds: float
    peak_mb: float
    """The largest resident set of the process."""
    output: str


@contextmanager
def started(
    command: Command,
    log: Path,
    cores: Sequence[int] = CORES,
    env: Mapping[str, str] | None = None,
    grace_seconds: float = 10,
) -> Iterator[subprocess.Popen[bytes]]:
    """A process confined to `cores`. After the block it gets SIGTERM, and `grace_seconds` later
    what is left of it and its descendants is killed."""
    log.parent.mkdir(parents=True, exist_ok=True)
    pinning = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    with log.open("wb") as file:
        process = subprocess.Popen(
            [*pinning, *map(str, command)],
            cwd=ROOT,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=subprocess.STDOUT,
        )
    try:
        yield process
    finally:
        if process.poll() is None:
            family = _family(process.pid)
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(grace_seconds)
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


def run(
    command: Command,
    log: Path,
    cores: Sequence[int] = CORES,
    env: Mapping[str, str] | None = None,
) -> Finished:
    """Run a command to its end; if it fails, stop with the end of its output."""
    began = time.perf_counter()
    with started(command, log, cores, env) as process:
        # The peak that `wait4` reports would include this process's own, from before the exec.
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, peak_mb(process.pid))
            time.sleep(0.05)
        seconds = time.perf_counter() - began
    if process.returncode:
        raise failure(f"`{' '.join(map(str, command))}` failed", log)
    return Finished(seconds, peak, log.read_text())


def failure(message: str, log: Path) -> SystemExit:
    return SystemExit(f"{log.read_text()[-_LOG_TAIL:]}\n{message}; its output is in {log}")


@contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Confine the calling thread to `cores`."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def memory_mb(pid: int) -> float:
    """The proportional set size (PSS) of a process and its descendants."""
    return sum(process.memory_full_info().pss for process in _family(pid)) / 1e6


@contextmanager
def resident_mb(pid: int) -> Iterator[list[float]]:
    """Samples of RSS, from before the block to its end. Unlike PSS, it can be read without
    holding the processes up."""
    family, over, samples = _family(pid), threading.Event(), []

    def sample() -> None:
        samples.append(sum(process.memory_info().rss for process in family) / 1e6)

    def watch() -> None:
        while not over.wait(0.05):
            sample()

    sample()
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield samples
    finally:
        over.set()
        watcher.join()


def peak_mb(pid: int) -> float:
    """The largest resident set that a process has had; 0 once it has exited."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0


def _family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]
