"""Logs as JSON lines on stderr, and the structured line that each decision gets."""

import functools
import logging
import os
import time
from collections.abc import Mapping

import msgspec

from moorline_model.k8s.meta import Key

_STDERR = 2
_PACKAGES = ("agent", "cli", "common", "ipam", "kube", "node_driver", "scheduler", "scheduling", "simulator")


class _JsonLines(logging.Handler):
    service = ""
    _formatter = logging.Formatter()

    def emit(self, record: logging.LogRecord) -> None:
        fields = {"error": _printable(self._formatter.formatException(record.exc_info))} if record.exc_info else {}
        self.write(record.levelname.lower(), record.name, _printable(record.getMessage()), fields)

    def write(self, level: str, logger: str, message: str, fields: Mapping[str, object]) -> None:
        second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
        line = {
            "time": _time_format(second) % millisecond,
            "level": level,
            "service": self.service,
            "logger": logger,
            "message": message,
            **fields,
        }
        try:
            os.write(_STDERR, msgspec.json.format(msgspec.json.encode(line), indent=0) + b"\n")
        except (OSError, UnicodeError):  # a line that cannot be written must not stop the work
            return


def _printable(text: str) -> str:
    """Escapes the bytes of a file name that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


@functools.lru_cache(maxsize=1)
def _time_format(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.%%03d%z", time.localtime(second))


_OUTPUT = _JsonLines()


def configure_logging(service: str, level: str) -> None:
    """Sends every log to stderr. Other libraries stay at `info` or above, since their debugging can show secrets."""
    _OUTPUT.service = service
    number = logging.getLevelNamesMapping()[level.upper()]
    logging.basicConfig(level=max(number, logging.INFO), handlers=[_OUTPUT], force=True)
    logging.captureWarnings(True)
    for package in _PACKAGES:
        logging.getLogger(f"moorline_{package}").setLevel(number)


class DecisionLog:
    """Logs decisions. Each line has an `event`, the `pod` that it is about if there is one, and the caller's fields.

    Every pod gets several lines, so they skip the making of a LogRecord, which would double their cost.
    """

    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)

    def info(self, event: str, pod: Key | None = None, **fields: object) -> None:
        if self._logger.isEnabledFor(logging.INFO):
            self._write("info", event, pod, fields)

    def debug(self, event: str, pod: Key | None = None, **fields: object) -> None:
        if self._logger.isEnabledFor(logging.DEBUG):
            self._write("debug", event, pod, fields)

    def _write(self, level: str, event: str, pod: Key | None, fields: dict[str, object]) -> None:
        if pod is None:
            _OUTPUT.write(level, self._logger.name, event, {"event": event, **fields})
        else:
            name = "/".join(pod)
            _OUTPUT.write(level, self._logger.name, f"pod {name}: {event}", {"event": event, "pod": name, **fields})
