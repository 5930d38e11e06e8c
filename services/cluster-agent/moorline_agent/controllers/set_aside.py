"""Keeps from pods the pooled addresses for which another host has answered, until a node finds that nobody does."""

import asyncio
import contextlib
from collections.abc import Collection, Iterator

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.cluster import Cluster
from moorline_agent.records import set_aside as record
from moorline_agent.records.set_aside import Entry
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.runtime.logs import DecisionLog
from moorline_common.runtime.retry import retry_on_conflict
from moorline_kube.fenced_client import fence
from moorline_model import kinds
from moorline_model.network.addresses import AddressSet, parse_block, parse_cidr
from moorline_model.network.holdings import wiring_of
from moorline_model.network.leases import lease_of
from moorline_model.network.segments import ANY_SEGMENT
from moorline_scheduling.events import ClusterEvent

_Address = tuple[str, int]
MOST_FOR_A_POD = 4
_MOST_FOR_A_SUBNET = 64
_MOST_IN_ALL = 1024
"""So that the record fits into its ConfigMap."""
_PROBE_BACKOFF = Backoff(first=15, longest=300)
_log = DecisionLog(__name__)


class SetAsideAddresses:
    def __init__(self, cluster: Cluster, bus: Bus, clock: Clock) -> None:
        self._cluster = cluster
        self._bus = bus
        self._entries: dict[_Address, Entry] = {}
        self._probes: dict[_Address, int] = {}
        """How often each has been probed in this term."""
        self._writing = asyncio.Lock()
        self._controller = Controller("the probe of address", self._reconcile, clock)

    async def load(self) -> None:
        """Reads the record. An earlier leader's delayed write of a new address must fail, so its claim is fenced."""
        for entry in await record.load(self._cluster.client, self._cluster.config.namespace):
            self._take(entry)
            await retry_on_conflict(lambda _, entry=entry: self._fence(entry))  # type: ignore[misc]

    async def run(self) -> None:
        metrics.SET_ASIDE.set_function(lambda: len(self._entries))
        try:
            await self._controller.run()
        finally:
            metrics.SET_ASIDE.set_function(int)

    def reports(self) -> tuple[m.SetAside, ...]:
        return tuple(entry.report for entry in self._entries.values())

    def objection_to(self, new: Entry) -> str | None:
        """Says why no further address may be set aside. A router that answers for all would otherwise take all."""
        others = [entry for key, entry in self._entries.items() if key != new.key]
        subnet = new.report.subnet
        usable = self._cluster.state.address_cache.space(new.report.network).plan.usable.get(subnet)
        if not new.is_in_subnet:
            usable = AddressSet([parse_block(subnet)])
        most = min(max(usable.size // 4 if usable else 0, MOST_FOR_A_POD), _MOST_FOR_A_SUBNET)
        hint = "A router with proxy ARP may answer for every address"
        if sum(entry.holder.pod_uid == new.holder.pod_uid for entry in others) >= MOST_FOR_A_POD:
            return f"{MOST_FOR_A_POD} addresses have been set aside for this pod already. {hint}"
        if sum(entry.report.subnet == subnet for entry in others) >= most:
            kind = "Subnet" if new.is_in_subnet else "range"
            return f"{most} addresses of {kind} {subnet} are set aside already. {hint}"
        return f"the cluster has {_MOST_IN_ALL} addresses set aside already" if len(others) >= _MOST_IN_ALL else None

    async def add(self, entry: Entry) -> None:
        async with self._writing:
            await self._store(self._entries | {entry.key: entry})
            self._take(entry)
        report = entry.report
        _log.info("address-set-aside", report.pod, cluster=self._cluster.name, address=report.address, mac=report.mac)

    async def release(self, request: m.ReleaseAddresses) -> m.ReleasedAddresses:
        """Answers `moorline release --address`."""
        found = {key: entry.report for key, entry in self._entries.items() if key[1] in request.addresses}
        if found and not request.dry_run:
            await self._remove(found, "it was released by hand")
        return m.ReleasedAddresses(tuple(found.values()))

    def _take(self, entry: Entry) -> None:
        if entry.key not in self._entries:
            self._cluster.state.address_cache.hold(*entry.key, ANY_SEGMENT, +1)
            self._controller.add_after(entry.key, _PROBE_BACKOFF.first)
        self._entries[entry.key] = entry

    async def _remove(self, keys: Collection[_Address], reason: str) -> None:
        async with self._writing:
            await self._store({key: entry for key, entry in self._entries.items() if key not in keys})
            for key in keys:
                if entry := self._entries.pop(key, None):
                    self._probes.pop(key, None)
                    self._cluster.state.address_cache.hold(*key, ANY_SEGMENT, -1)
                    _log.info(
                        "address-cleared", cluster=self._cluster.name, address=entry.report.address, reason=reason
                    )
            self._cluster.state.changes.emit(ClusterEvent.ADDRESSES_CHANGED)

    async def _store(self, entries: dict[_Address, Entry]) -> None:
        await record.store(self._cluster.client, self._cluster.config.namespace, entries.values())

    async def _fence(self, entry: Entry) -> None:
        claim = await self._cluster.refresh(kinds.CLAIM, entry.holder.claim)
        if claim and (lease := lease_of(claim)) and entry.key in lease.addresses:
            await self._cluster.update(kinds.CLAIM, claim, fence())

    async def _reconcile(self, key: _Address) -> Requeue | None:
        if (entry := self._entries.get(key)) is None:
            return None
        if entry.is_in_subnet and key[1] not in self._cluster.state.address_cache.space(key[0]).plan.covered:
            await self._remove([key], "no Subnet has it any more")
        elif await self._is_unanswered(entry):
            await self._remove([key], "nobody answers for it any more")
        elif key in self._entries:
            self._probes[key] = self._probes.get(key, 0) + 1
            return Requeue(_PROBE_BACKOFF.delay(self._probes[key]))
        return None

    async def _is_unanswered(self, entry: Entry) -> bool:
        for node, probe in self._ways_to_ask(entry):
            with contextlib.suppress(RemoteError):
                return not (await self._bus.call(subjects.PROBE, probe, self._cluster.name, node)).conflicts
        return False

    def _ways_to_ask(self, entry: Entry) -> Iterator[tuple[str, m.Probe]]:
        """Yields the node that found the conflict, and then one other that has a pod on the same network."""
        yield entry.report.node, entry.probe
        asked = entry.probe.attachment
        for claim in self._cluster.informer.of(kinds.CLAIM).values():
            lease = lease_of(claim)
            if lease is None or lease.node == entry.report.node:
                continue
            for attachment, interface in wiring_of(claim):
                pools = (leased.subnet or str(parse_cidr(leased.address)) for leased in attachment.addresses)
                is_in_subnet = entry.report.subnet in pools and not attachment.by_multus
                if interface and is_in_subnet and attachment.vlan_in_use == asked.vlan_in_use:
                    yield lease.node, m.Probe(replace(attachment, addresses=asked.addresses), interface.tag)
                    return
