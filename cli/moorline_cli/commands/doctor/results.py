"""The outcome of one check, and the marker for a fact that could not be read."""

from typing import Literal, NamedTuple, TypeAlias

from moorline_model.codec import Report

Status: TypeAlias = Literal["ok", "warning", "failed", "skipped"]


class Check(Report, frozen=True):
    """The outcome of one check, with how to mend the fault if there is one."""

    check: str
    status: Status
    message: str
    remedy: str | None = None


class Unread(NamedTuple):
    """Stands in for a fact that could not be read."""

    why: str
    refused: bool = False
    """Whoever runs the doctor may not look, which is no fault of the installation."""
