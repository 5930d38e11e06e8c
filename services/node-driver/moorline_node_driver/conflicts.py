"""Makes sure that no other host has a pod's addresses, and has the agent replace a pooled one that is in use."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_model.network import cni
from moorline_model.network.addresses import parse_address
from moorline_model.network.leases import Attachment
from moorline_model.network.routers import bridge_addresses
from moorline_node_driver import metrics
from moorline_node_driver.backend import NodeBackend
from moorline_node_driver.checkpoint import NodeCheckpoint, PreparedClaim
from moorline_node_driver.claim_checks import NotPrepared
from moorline_node_driver.reporter import AgentReporter

_FRESH_SECONDS = 30
"""How long a probe holds for the sandbox that follows it."""
_LINGER_SECONDS = 3
"""How long to wait for the kernel, which takes its time over the links of a network namespace that has gone."""
_log = DecisionLog(__name__)


class ConflictChecker:
    def __init__(
        self,
        backend: NodeBackend,
        checkpoint: NodeCheckpoint,
        reporter: AgentReporter,
        reread: Callable[[PreparedClaim], Awaitable[object]],
        clock: Clock,
    ) -> None:
        """`reread` replaces a claim's record with what the cluster has now."""
        self._backend = backend
        self._checkpoint = checkpoint
        self._reporter = reporter
        self._reread = reread
        self._clock = clock
        self._cleared_at: dict[str, float] = {}
        self._own_macs: dict[str, set[str]] = {}

    def attached(self, claim_uid: str, macs: set[str]) -> None:
        """Has the claim's addresses probed again before their next use, when these MACs are no other host's."""
        self._cleared_at.pop(claim_uid, None)
        self._own_macs[claim_uid] = macs

    def forget(self, claim_uid: str) -> None:
        self._cleared_at.pop(claim_uid, None)
        self._own_macs.pop(claim_uid, None)

    async def clear(self, claim_uid: str) -> None:
        """Returns once nobody answers for the claim's addresses. Raises NotPrepared.

        The caller holds the pod's lock, and the pod has no interfaces. The agent limits how often this goes round.
        """
        if claim_uid in self._cleared_at and self._clock.monotonic() - self._cleared_at[claim_uid] < _FRESH_SECONDS:
            return
        while conflict := await self._first_conflict(self._checkpoint.prepared[claim_uid]):
            await self._have_replaced(self._checkpoint.prepared[claim_uid], conflict)
        self._cleared_at[claim_uid] = self._clock.monotonic()

    async def _first_conflict(self, record: PreparedClaim) -> m.AddressConflict | None:
        """Returns a conflict over a pooled address. Raises NotPrepared for a fixed one, which can only be retried."""
        if record.conflict:
            return record.conflict
        deadline = self._clock.monotonic() + _LINGER_SECONDS
        own_macs = {*self._own_macs.get(record.claim_uid, ()), *(link.mac for link in record.lease.attachments)}
        conflicts = await self._probe(record)
        while own := next((conflict for conflict in conflicts if conflict.mac in own_macs), None):
            if self._clock.monotonic() > deadline:
                raise NotPrepared(f"the {own.interface} of the pod's earlier sandbox still has {own.address}")
            await self._clock.sleep(0.1)
            conflicts = await self._probe(record)
        for conflict in conflicts:
            metrics.CONFLICTS.inc()
            pod = record.claim[0], record.lease.pod
            _log.info("address-conflict", pod, node=self._backend.name, address=conflict.address, mac=conflict.mac)
        leased = {(link.interface, one.number) for link in record.lease.attachments for one in link.addresses}
        for conflict in conflicts:
            address = parse_address(conflict.address)
            if (conflict.interface, address) not in leased:
                raise NotPrepared(f"the gateway {conflict}, and with isGateway the node's bridge would take it")
            if record.interface(conflict.interface).fixes(address):
                raise NotPrepared(str(conflict))
        return conflicts[0] if conflicts else None

    async def _probe(self, record: PreparedClaim) -> list[m.AddressConflict]:
        interfaces = {name: record.interface(name) for name in record.configs}
        probes = [
            self._backend.probe(_probe_for(link, interfaces[link.interface]), interfaces[link.interface].mac)
            for link in record.lease.attachments
            if link.addresses and not link.standby
        ]
        conflicts = []
        with metrics.PROBE.time():
            for outcome in await asyncio.gather(*probes, return_exceptions=True):  # so that none is left running
                if isinstance(outcome, BaseException):
                    raise outcome
                conflicts += outcome
        return conflicts

    async def _have_replaced(self, record: PreparedClaim, conflict: m.AddressConflict) -> None:
        """Reports the conflict. It stays on record until the agent answers, as the lease may change until then."""
        await self._checkpoint.add(replace(record, conflict=conflict))
        try:
            answer = await self._reporter.conflict(self._backend.name, m.ConflictReport(record.subject, conflict))
        except RemoteError as error:
            raise NotPrepared(f"{conflict}, and the agent has yet to replace it: {error}") from None
        await self._reread(record)
        if answer.refusal:
            raise NotPrepared(f"{conflict}, and {answer.refusal}")
        if self._checkpoint.prepared[record.claim_uid].lease == record.lease:
            raise NotPrepared(f"{conflict}, and the claim's lease still has it")


def _probe_for(link: Attachment, interface: cni.Interface) -> m.Probe:
    return m.Probe(link, interface.tag, tuple(bridge_addresses(link)) if interface.bridge_routes else ())
