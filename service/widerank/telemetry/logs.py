"""JSON lines on standard error, written so that a slow reader never holds up a request."""

import logging
import os
import select
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

_MOST_WAITING = 50_000  # Lines. Past this the oldest are dropped.
_PAUSE = 0.1
_encode = msgspec.json.Encoder().encode


class LogWriter(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._lines: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._drain, name="log", daemon=True)
        self._thread.start()

    def write(self, level: str, message: str, **fields: object) -> None:
        """`fields` must hold no feature values."""
        self.put({"time": datetime.now(UTC), "level": level, "message": message, **fields})

    def put(self, line: object) -> None:
        """A whole line, which begins with its time, level and message."""
        self._lines.append(_encode(line) + b"\n")

    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, object] = {"pid": record.process}
        for name in ("request_id", "model"):
            if value := getattr(record, name, None):
                fields[name] = value
        if record.exc_info and (error := record.exc_info[1]):
            # Not the exception's own message, which may quote a value.
            fields["exception"] = type(error).__name__
            fields["traceback"] = "".join(traceback.format_tb(error.__traceback__))
        self.write(record.levelname.lower(), record.getMessage(), **fields)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(1)
        super().close()

    def _drain(self) -> None:
        while self._lines or not self._closing.is_set():
            if not self._lines:
                time.sleep(_PAUSE)
                continue
            batch = self._lines.popleft()
            # A write of up to this size is never interleaved with another worker's.
            while self._lines and len(batch) + len(self._lines[0]) <= select.PIPE_BUF:
                batch += self._lines.popleft()
            with suppress(OSError):  # The terminal may have been closed.
                os.write(2, batch)


def model_log(module: str, model_name: str) -> "logging.LoggerAdapter[logging.Logger]":
    """A logger whose lines have the model's name, if it has one."""
    return logging.LoggerAdapter(logging.getLogger(module), {"model": model_name})


def start_logging() -> LogWriter:
    """Send every log of this process to one writer, and return it."""
    root = logging.getLogger()
    for handler in root.handlers:
        if isinstance(handler, LogWriter):
            return handler
    root.addHandler(writer := LogWriter())
    for name in ("widerank", "uvicorn.error"):
        logging.getLogger(name).setLevel(logging.INFO)
    return writer
