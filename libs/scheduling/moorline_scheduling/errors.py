"""Exceptions that end an evaluation early, with a verdict that holds for every node."""

import contextlib
from collections.abc import Iterator

from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Verdict, blocked


class PodRejected(Exception):
    """The pod can go on no node. Raised inside the engine only: its entry points return the verdict."""

    def __init__(self, verdict: Verdict, request: str = "") -> None:
        super().__init__(verdict)
        self.verdict = verdict
        self.request = request
        """The name of the Subnet request that caused the rejection, if one did."""

    @staticmethod
    def invalid(reason: str) -> "PodRejected":
        return PodRejected(Invalid(reason))

    @staticmethod
    def pending(code: ReasonCode, what: str, request: str = "") -> "PodRejected":
        return PodRejected(blocked(code, what), request)


class SubnetSelectorFailed(PodRejected):
    """A request's selector neither accepts nor rejects a Subnet."""

    def __init__(self, request: str, device: str, problem: str) -> None:
        super().__init__(Invalid(f"request {request!r}, device {device}: a selector {problem}"), request)
        self.problem = problem


class SurplusAddresses(PodRejected):
    """A CNI config takes more addresses than the claim's requests ask for."""

    def __init__(self, addresses: str) -> None:
        super().__init__(Invalid(f"its CNI config takes more addresses of {addresses} than its requests ask for"))


@contextlib.contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Prefixes the subject, if there is one, to the reason of an Invalid verdict that the block raises."""
    try:
        yield
    except PodRejected as rejected:
        if subject and isinstance(rejected.verdict, Invalid):
            raise PodRejected.invalid(f"{subject}: {rejected.verdict.reason}") from None
        raise
