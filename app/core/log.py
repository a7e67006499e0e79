"""One JSON object a line, on stderr."""

import json
import logging
import sys
from contextlib import suppress
from typing import Any

import orjson
import structlog
from structlog.typing import FilteringBoundLogger

log: FilteringBoundLogger = structlog.get_logger()


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # structlog knows only the five standard levels, and a library may use one in between.
        level = min(record.levelno // 10 * 10, logging.CRITICAL)
        log.log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)


def write_to_log(lines: bytes) -> None:
    # A full disk or a dead log collector must not fail a call that is already committed and audited.
    with suppress(OSError):
        sys.stderr.buffer.write(lines)
        sys.stderr.buffer.flush()


class _Stderr:
    def msg(self, message: bytes) -> None:
        write_to_log(message + b"\n")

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
