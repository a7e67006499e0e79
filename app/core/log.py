"""One JSON object a line, on stderr."""

import atexit
import json
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Any

import orjson
import structlog
from structlog.typing import FilteringBoundLogger

from app.core.codec import compact

_STDERR = 2
_MAX_WAITING_BYTES = 4_000_000
_GATHER_SECONDS = 0.01
_FLUSH_SECONDS = 1

log: FilteringBoundLogger = structlog.get_logger()


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # structlog knows only the five standard levels, and a library may use one in between.
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        log.log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)


class _Writer:
    """Writes from a thread of its own, so that a reader who stops, or a full disk, stops nothing else."""

    def __init__(self) -> None:
        self.dropped = 0
        self._lines: deque[bytes] = deque()
        self._bytes_in = self._bytes_out = 0
        self._has_lines = threading.Event()

    def write(self, line: bytes) -> None:
        if self._bytes_in - self._bytes_out > _MAX_WAITING_BYTES:
            self.dropped += 1
            return
        if not self._bytes_in:
            threading.Thread(target=self._run, name="gatepost-log", daemon=True).start()
            atexit.register(self.flush)
        self._bytes_in += len(line)
        self._lines.append(compact(line))
        if not self._has_lines.is_set():
            self._has_lines.set()

    def flush(self) -> None:
        deadline = time.monotonic() + _FLUSH_SECONDS
        while self._bytes_out < self._bytes_in and time.monotonic() < deadline:
            time.sleep(_GATHER_SECONDS)

    def _run(self) -> None:
        reported = 0
        while self._has_lines.wait():
            self._has_lines.clear()
            text = b"".join([self._lines.popleft() for _ in range(len(self._lines))])
            with suppress(OSError):
                rest = memoryview(text)
                while rest:
                    rest = rest[os.write(_STDERR, rest) :]
            self._bytes_out += len(text)
            time.sleep(_GATHER_SECONDS)
            if self.dropped > reported and self._bytes_in - self._bytes_out < _MAX_WAITING_BYTES / 2:
                count, reported = self.dropped - reported, self.dropped
                log.error("log lines dropped", count=count)


writer = _Writer()


class _Stderr:
    def msg(self, message: bytes) -> None:
        writer.write(message + b"\n")

    debug = info = warning = error = critical = msg


def _to_json(event: Any, **options: Any) -> bytes:
    try:
        return orjson.dumps(event, **options)
    except orjson.JSONEncodeError:  # Such as half of a surrogate pair in an exception's text.
        return json.dumps(event, **options).encode()


def configure_logging(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(_to_json),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_LibraryLogs()], force=True)
    logging.captureWarnings(True)
