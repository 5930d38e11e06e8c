"""The outcome of one check, and the wording that checks share."""

from typing import Literal, NamedTuple, TypeAlias

from moorline_model.api.reports import Report

Status: TypeAlias = Literal["ok", "warning", "failed", "skipped"]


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
