"""Tells the cluster's agent what was attached and released, for which no pod waits, and of addresses in conflict."""

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller

_BACKOFF = Backoff(first=0.5, longest=2)


class AgentReporter:
    def __init__(self, bus: Bus, cluster: str, clock: Clock) -> None:
        self._bus = bus
        self._cluster = cluster
        self._unsent: dict[str, tuple[str, m.Attached]] = {}
        """By claim UID, each with its node."""
        self._controller = Controller("the report of claim", self._send, clock, workers=8, backoff=_BACKOFF)

    async def run(self) -> None:
        await self._controller.run()

    def attached(self, node: str, notice: m.Attached) -> None:
        """Sends the notice, again and again until the agent has written it to the claim."""
        self._unsent[notice.subject.claim_uid] = node, notice
        self._controller.add(notice.subject.claim_uid)

    async def released(self, node: str, subject: m.ClaimOnNode) -> None:
        """Sends a hint, once. The agent keeps asking anyway."""
        self._unsent.pop(subject.claim_uid, None)
        await self._bus.publish(subjects.RELEASED, subject, self._cluster, node)

    async def conflict(self, node: str, report: m.ConflictReport) -> m.ConflictAnswer:
        """Asks for another address in place of one that is in use. Raises RemoteError."""
        return await self._bus.call(subjects.CONFLICT, report, self._cluster, node)

    async def found(self, node: str, found: m.FoundAddresses) -> m.Adoption:
        """Asks whether a pod may keep the addresses that Multus gave it. Raises RemoteError."""
        return await self._bus.call(subjects.FOUND, found, self._cluster, node)

    async def _send(self, claim_uid: str) -> None:
        if entry := self._unsent.get(claim_uid):
            node, notice = entry
            await self._bus.call(subjects.ATTACHED, notice, self._cluster, node)
            if self._unsent.get(claim_uid) is entry:
                del self._unsent[claim_uid]
