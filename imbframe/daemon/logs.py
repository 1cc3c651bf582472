"""Log lines as text or JSON, without secrets, and without control characters from users' data."""

import json
import logging
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

_SILENT = logging.CRITICAL + 1


def printable(text: str, secrets: Sequence[str] = ()) -> str:
    """`text` on one line, with nothing in it that a terminal would obey."""
    for secret in secrets:
        text = text.replace(secret, "***")
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


class _Formatter(logging.Formatter):
    def __init__(self, style: str, secrets: Sequence[str]) -> None:
        super().__init__()
        self._kind, self._secrets = style, secrets

    def format(self, record: logging.LogRecord) -> str:
        lines = [record.getMessage()]
        if record.exc_info:
            lines += self.formatException(record.exc_info).splitlines()
        message = "\n".join(printable(line, self._secrets) for line in lines)
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        if self._kind == "json":
            return json.dumps({"time": moment, "level": level, "message": message})
        return f"{level}: {message}" if self._kind == "bare" else f"{moment} {level:7} {message}"


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, so that a progress bar can put the line above itself.
        with suppress(OSError):  # a closed pipe or a full disk must not stop the stream
            print(self.format(record), file=sys.stderr, flush=True)


def configure(style: str, level: str = "info", secrets: Sequence[str] = ()) -> None:
    """`style` is "text", "json", or "bare" for a command that is over in a moment."""
    handler = _Stderr()
    handler.setFormatter(_Formatter(style, secrets))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    # A producer that has been fenced says this as it is closed, though the broker has aborted.
    warnings.filterwarnings("ignore", "Producer abort_transaction failed during close")
    logging.getLogger("imbframe").setLevel(level.upper())
    logging.getLogger("imbframe.librdkafka").setLevel(
        logging.DEBUG if level == "debug" else _SILENT
    )
