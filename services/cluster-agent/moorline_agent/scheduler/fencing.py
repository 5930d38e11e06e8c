"""Makes sure that a commit runs at most once, and never after it was settled.

A commit must carry a ticket from a recent sample of the same term. So a restart or a change of leader fences every
earlier attempt without a write, and within a term an attempt need only be remembered until its ticket has expired.
"""

import uuid
from collections import OrderedDict
from typing import NamedTuple

from moorline_common import messages as m
from moorline_common.runtime.clock import Clock

TICKET_SECONDS = 30.0


class _Closed(NamedTuple):
    number: int = 0
    at: float = 0


class CommitFence:
    def __init__(self, clock: Clock) -> None:
        self.term = uuid.uuid4().hex
        self._clock = clock
        self._closed: OrderedDict[str, _Closed] = OrderedDict()
        """By workload, the last attempt that may no longer run."""

    def ticket(self) -> m.Ticket:
        return m.Ticket(term=self.term, issued=self._clock.monotonic())

    def admit(self, ticket: m.Ticket, attempt: m.Attempt) -> bool:
        """Returns whether the attempt may run, and bars it from running again."""
        is_fresh = ticket.term == self.term and 0 <= self._clock.monotonic() - ticket.issued < TICKET_SECONDS
        is_new = attempt.number > self._closed.get(attempt.workload, _Closed()).number
        self.close(attempt)
        return is_fresh and is_new

    def close(self, attempt: m.Attempt) -> None:
        """Bars this attempt and all before it."""
        now = self._clock.monotonic()
        earlier = self._closed.pop(attempt.workload, _Closed())
        self._closed[attempt.workload] = _Closed(max(attempt.number, earlier.number), now)
        while now - next(iter(self._closed.values())).at > TICKET_SECONDS:
            self._closed.popitem(last=False)
