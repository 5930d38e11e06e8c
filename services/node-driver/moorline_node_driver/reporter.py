"""Tells the cluster's agent what was attached and released. No pod waits for that."""

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.runtime.tasks import WorkQueue

_RETRY_SECONDS = 2


class AgentReporter:
    def __init__(self, bus: Bus, cluster: str) -> None:
        self._bus, self._cluster = bus, cluster
        self._unsent: dict[str, tuple[str, m.Attached]] = {}
        self._queue = WorkQueue(self._send, workers=8)

    async def run(self) -> None:
        await self._queue.run()

    def attached(self, node: str, notice: m.Attached) -> None:
        """Repeated until the agent has written it to the claim."""
        self._unsent[notice.subject.claim_uid] = node, notice
        self._queue.add(notice.subject.claim_uid)

    async def released(self, node: str, subject: m.ClaimOnNode) -> None:
        """Only a hint: the agent keeps asking anyway."""
        self._unsent.pop(subject.claim_uid, None)
        await self._bus.publish(subjects.RELEASED, subject, self._cluster, node)

    async def _send(self, claim_uid: str) -> float | None:
        if entry := self._unsent.get(claim_uid):
            try:
                await self._bus.call(subjects.ATTACHED, entry[1], self._cluster, entry[0])
            except (Unavailable, Rejected):
                return _RETRY_SECONDS
            if self._unsent.get(claim_uid) is entry:
                del self._unsent[claim_uid]
        return None
