"""Makes sure that a commit runs at most once, and never after it was settled. Pure: the caller supplies the time.

A commit must carry a ticket from a recent sample of the same term. So a restart or a change of leader fences every
earlier attempt without a write, and within a term an attempt need only be remembered until its ticket has expired.
"""

import uuid
from collections import OrderedDict

from moorline_common.messages import Attempt, Ticket

TICKET_SECONDS = 30.0


class CommitFence:
    def __init__(self) -> None:
        self.term = uuid.uuid4().hex
        self._closed: OrderedDict[str, tuple[int, float]] = OrderedDict()

    def ticket(self, now: float) -> Ticket:
        return Ticket(self.term, now)

    def admit(self, ticket: Ticket, attempt: Attempt, now: float) -> bool:
        fresh = ticket.term == self.term and 0 <= now - ticket.issued < TICKET_SECONDS
        admitted = fresh and attempt.number > self._closed.get(attempt.workload, (0, 0))[0]
        self.close(attempt, now)
        return admitted

    def close(self, attempt: Attempt, now: float) -> None:
        """Bars this attempt and all before it."""
        number = max(attempt.number, self._closed.pop(attempt.workload, (0, 0))[0])
        self._closed[attempt.workload] = number, now
        while now - next(iter(self._closed.values()))[1] > TICKET_SECONDS:
            self._closed.popitem(last=False)
