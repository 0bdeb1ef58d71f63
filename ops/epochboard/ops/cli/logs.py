"""Structured logs on stderr: readable lines, or JSON lines.

An exception is logged without its frames' variables, which may hold users' values and credentials.
"""

import logging
import sys
from typing import Any, Literal

import structlog
from structlog.typing import EventDict, Processor

from epochboard.ops.cli.output import clean

Format = Literal["auto", "text", "json"]
Level = Literal["debug", "info", "warning", "error"]


def is_readable(format: Format) -> bool:
    return format == "text" or (format == "auto" and sys.stderr.isatty())


def configure_logs(format: Format, level: Level, *, unless_configured: bool = False) -> None:
    """Also takes in the standard library's loggers, which the client and the libraries use."""
    if unless_configured and structlog.is_configured():
        return
    threshold = logging.getLevelNamesMapping()[level.upper()]
    processors: list[Processor] = [structlog.processors.add_log_level, structlog.processors.format_exc_info]
    if is_readable(format):
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
        processors += [structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False), _as_text, renderer]
    else:
        processors += [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: structlog.PrintLogger(sys.stderr),
    )
    # Below warnings, libraries log statements and messages, with the values in them.
    logging.basicConfig(handlers=[_Forward()], level=max(threshold, logging.WARNING))


def _as_text(_logger: Any, _method: str, event: EventDict) -> EventDict:
    for name, value in event.items():
        if isinstance(value, str):
            event[name] = "\n".join(map(clean, value.split("\n"))) if name == "exception" else clean(value)
    return event


class _Forward(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = min(max(record.levelno // 10 * 10, logging.DEBUG), logging.CRITICAL)
        structlog.get_logger().log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)
