"""Answers a node that has found a pod's address in use: sets the address aside, and gives the lease another."""

import asyncio

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.set_aside import SetAsideAddresses
from moorline_agent.records.set_aside import Entry
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, RemoteError, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_with_backoff
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.network.addresses import format_address, parse_address
from moorline_model.network.holdings import Wired, wiring_of
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease, lease_data, lease_of, read_lease
from moorline_model.network.segments import ANY_SEGMENT
from moorline_scheduling.network.replacement import replacement

_WRITE_BACKOFF = Backoff(first=0.05, longest=2)


class AddressConflicts:
    def __init__(
        self,
        *,
        cluster: Cluster,
        bus: Bus,
        set_aside: SetAsideAddresses,
        grants: GrantSync,
        events: EventRecorder,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._bus = bus
        self._set_aside = set_aside
        self._grants = grants
        self._events = events
        self._clock = clock
        self._one_at_a_time = asyncio.Lock()

    async def run(self) -> None:
        async with self._bus.serving(subjects.CONFLICT, self.resolve, self._cluster.name):
            await asyncio.Future()

    async def resolve(self, report: m.ConflictReport, node: str) -> m.ConflictAnswer:
        """Answers once the lease will not change any more because of this report. The node repeats it until then."""
        async with self._one_at_a_time:
            claim = await self._cluster.refresh(kinds.CLAIM, report.subject.claim)
            lease = lease_of(claim) if claim else None
            if not (claim and lease and (lease.pod_uid, lease.node) == (report.subject.pod_uid, node)):
                return m.ConflictAnswer("the claim's lease has been released")
            address = parse_address(report.conflict.address)
            for wired in wiring_of(claim):
                for leased in wired.attachment.addresses:
                    if (wired.attachment.interface, leased.number) == (report.conflict.interface, address):
                        return m.ConflictAnswer(await self._replace(report, lease, wired, leased) or "")
            return m.ConflictAnswer()

    async def _replace(
        self, report: m.ConflictReport, lease: NetworkLease, wired: Wired, leased: LeasedAddress
    ) -> str | None:
        """Returns why the address stays in the lease, if it does."""
        attachment, interface = wired
        if not (interface and leased.subnet) or interface.fixes(leased.number):
            return "it is a fixed address"
        pod_key = report.subject.claim[0], lease.pod
        aside = m.SetAside(
            network=attachment.network,
            address=report.conflict.address,
            subnet=leased.subnet,
            mac=report.conflict.mac[:17],
            node=lease.node,
            pod=pod_key,
            since=self._clock.timestamp(),
        )
        entry = Entry(aside, report.subject, m.Probe(replace(attachment, addresses=(leased,)), interface.tag))
        if objection := self._set_aside.objection_to(entry):
            return objection
        other = replacement(self._cluster.state, pod_key[0], wired, leased)
        if not isinstance(other, int):
            self._grants.want(other)
            return f"the cluster has no other free address of Subnet {leased.subnet}"
        new = replace(leased, address=f"{format_address(other)}/{leased.address.partition('/')[2]}")
        address_cache = self._cluster.state.address_cache
        address_cache.hold(attachment.network, other, ANY_SEGMENT, +1)
        try:
            await self._set_aside.add(entry)
            await self._write(report.subject.claim, lease, _with_address(lease, attachment, leased, new))
        finally:
            address_cache.hold(attachment.network, other, ANY_SEGMENT, -1)
        if pod := self._cluster.pod(pod_key):
            message = f"The {report.conflict}. It is set aside, and the pod gets {format_address(other)}."
            await self._events.warning(pod, "AddressConflict", message)
        return None

    async def _write(self, key: Key, old: NetworkLease, new: NetworkLease) -> None:
        """Swaps the lease. A write that may yet land is repeated until its fate is known, with the address held."""
        is_in_doubt = False

        async def attempt() -> None:
            claim = await self._cluster.refresh(kinds.CLAIM, key)
            if claim and lease_of(claim) == old:
                statuses = [
                    replace(status, data=lease_data(new)) if read_lease(status) else status
                    for status in claim.status.devices
                ]
                await self._cluster.set_device_statuses(claim, statuses)

        def should_retry(error: RemoteError, _failures: int) -> bool:
            nonlocal is_in_doubt
            is_in_doubt |= isinstance(error, Unavailable)
            return is_in_doubt or isinstance(error, Conflict)

        await retry_with_backoff(attempt, self._clock, _WRITE_BACKOFF, should_retry)


def _with_address(lease: NetworkLease, attachment: Attachment, old: LeasedAddress, new: LeasedAddress) -> NetworkLease:
    changed = replace(attachment, addresses=tuple(new if leased == old else leased for leased in attachment.addresses))
    return replace(lease, attachments=tuple(changed if one == attachment else one for one in lease.attachments))
