"""Answers a node that has found a pod's address in use: sets the address aside, and gives the lease another."""

import asyncio

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.lease_edits import RELEASED, LeaseEditor
from moorline_agent.controllers.set_aside import SetAsideAddresses
from moorline_agent.records.set_aside import Entry
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.network.addresses import format_address, parse_address, parse_cidr
from moorline_model.network.holdings import Wired, wiring_of
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease
from moorline_scheduling.network.replacement import replacement


class AddressConflicts:
    def __init__(
        self,
        *,
        cluster: Cluster,
        bus: Bus,
        set_aside: SetAsideAddresses,
        grants: GrantSync,
        events: EventRecorder,
        editor: LeaseEditor,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._bus = bus
        self._set_aside = set_aside
        self._grants = grants
        self._events = events
        self._clock = clock
        self._editor = editor

    async def run(self) -> None:
        async with self._bus.serving(subjects.CONFLICT, self.resolve, self._cluster.name):
            await asyncio.Future()

    async def resolve(self, report: m.ConflictReport, node: str) -> m.ConflictAnswer:
        """Answers once the lease will not change any more because of this report. The node repeats it until then."""
        async with self._editor.editing(report.subject, node) as held:
            if held is None:
                return m.ConflictAnswer(RELEASED)
            claim, lease = held
            address = parse_address(report.conflict.address)
            for wired in wiring_of(claim):
                for leased in wired.attachment.addresses:
                    if (wired.attachment.interface, leased.number) == (report.conflict.interface, address):
                        return m.ConflictAnswer(await self._replace(report, claim, lease, wired, leased) or "")
            return m.ConflictAnswer()

    async def _replace(
        self, report: m.ConflictReport, claim: ResourceClaim, lease: NetworkLease, wired: Wired, leased: LeasedAddress
    ) -> str | None:
        """Returns why the address stays in the lease, if it does."""
        attachment, interface = wired
        if not interface or interface.fixes(leased.number):
            return "it is a fixed address"
        if attachment.reused:
            return f"{attachment.owner} keeps that address"
        pod_key = report.subject.claim[0], lease.pod
        pool = leased.subnet or str(parse_cidr(leased.address))
        aside = m.SetAside(
            network=attachment.network,
            address=report.conflict.address,
            subnet=pool,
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
            return f"the cluster has no other free address of {'Subnet' if leased.subnet else 'range'} {pool}"
        new = replace(leased, address=f"{format_address(other)}/{leased.address.partition('/')[2]}")
        changed = _with_address(lease, attachment, leased, new)
        await self._editor.swap(claim, changed, first=lambda: self._set_aside.add(entry))
        if pod := self._cluster.pod(pod_key):
            message = f"The {report.conflict}. It is set aside, and the pod gets {format_address(other)}."
            await self._events.warning(pod, "AddressConflict", message)
        return None


def _with_address(lease: NetworkLease, attachment: Attachment, old: LeasedAddress, new: LeasedAddress) -> NetworkLease:
    changed = replace(attachment, addresses=tuple(new if leased == old else leased for leased in attachment.addresses))
    return replace(lease, attachments=tuple(changed if one == attachment else one for one in lease.attachments))
