"""The outcome of one check, and the wording that checks share."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from moorline_model.reports import Report

Status: TypeAlias = Literal["ok", "warning", "failed", "skipped"]
_MOST_NAMED = 5


class Check(Report, frozen=True):
    check: str
    status: Status
    message: str
    remedy: str | None = None


class Unread(NamedTuple):
    """In place of a fact that could not be had."""

    why: str
    refused: bool = False
    """Whoever runs the doctor may not look, which is no fault of the installation."""


def listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    every = list(names)
    return ", ".join(every[:most]) + f" and {len(every) - most} more" * (len(every) > most)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
