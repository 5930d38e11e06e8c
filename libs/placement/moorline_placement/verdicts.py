"""Ending an evaluation early, with an answer that holds for every node."""

import contextlib
from collections.abc import Iterator

from moorline_model.shortages import Invalid, NoFit, blocked


class Refusal(Exception):
    """Raised inside the engine only. Its entry points return the verdict."""

    def __init__(self, verdict: NoFit | Invalid) -> None:
        super().__init__(verdict)
        self.verdict = verdict

    @staticmethod
    def invalid(reason: str) -> "Refusal":
        return Refusal(Invalid(reason))

    @staticmethod
    def pending(code: str, what: str) -> "Refusal":
        return Refusal(blocked(code, what))


@contextlib.contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Says what an invalid verdict from the block is about."""
    try:
        yield
    except Refusal as refusal:
        if isinstance(refusal.verdict, Invalid):
            raise Refusal.invalid(f"{subject}: {refusal.verdict.reason}") from None
        raise
