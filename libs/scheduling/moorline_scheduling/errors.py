"""Ending an evaluation early, with an answer that holds for every node."""

import contextlib
from collections.abc import Iterator

from moorline_model.reasons.verdicts import Invalid, Unschedulable, blocked


class PodRejected(Exception):
    """Raised inside the engine only. Its entry points return the verdict."""

    def __init__(self, verdict: Unschedulable | Invalid) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    @staticmethod
    def invalid(reason: str) -> "PodRejected":
        return PodRejected(Invalid(reason))

    @staticmethod
    def pending(code: str, what: str) -> "PodRejected":
        return PodRejected(blocked(code, what))


@contextlib.contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Says what an invalid verdict from the block is about."""
    try:
        yield
    except PodRejected as refusal:
        if isinstance(refusal.verdict, Invalid):
            raise PodRejected.invalid(f"{subject}: {refusal.verdict.reason}") from None
        raise
