"""What is wrong in a file, and where. The reader hands each finding to its caller, who stops or collects."""

from collections.abc import Callable
from typing import Literal, NamedTuple, TypeAlias

_LONGEST_TEXT = 600
Severity: TypeAlias = Literal["unreadable", "error", "warning", "notice", "skipped"]
"""`unreadable` is text that yields no object. A `notice`, and the `skipped` of an unknown kind, are no fault."""


class Finding(NamedTuple):
    """One problem or notice, with the file, line, object and field that it is about."""

    severity: Severity
    file: str
    line: int | None
    message: str
    object: str = ""
    field: str = ""

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file

    @property
    def text(self) -> str:
        return ": ".join(_shortened(part) for part in (self.object, self.field, self.message) if part)

    def __str__(self) -> str:
        return f"{self.where}: {self.text}"


Report: TypeAlias = Callable[[Finding], None]


class InputError(Exception):
    """Input that cannot be read. The message starts with the file, and the line where there is one."""

    def __init__(self, source: str, line: int | None, problem: str) -> None:
        self.finding = Finding("unreadable", source, line, problem)
        super().__init__(str(self.finding))


def stop_at_errors(finding: Finding) -> None:
    """Raises InputError for an error, and ignores any other finding. It is the default `Report`."""
    if finding.severity in ("unreadable", "error"):
        raise InputError(finding.file, finding.line, finding.text)


def _shortened(text: str) -> str:
    """Cuts the middle out of a long text. A message may quote a value of any length, and ends with what to do."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}...{text[-half:]}"
