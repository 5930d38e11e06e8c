"""Keeps the cluster's grants: in a ConfigMap, in the address book, and as ResourceSlices; and reports to ipam.

An address stops being used before the record gives it up, and starts being used only after the record has it.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable, Mapping

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.grant_update import apply_grant_update
from moorline_agent.hub_api.membership import HubMembership
from moorline_agent.records.grants import GrantRecord, Grants
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.runtime.tasks import nudged
from moorline_kube import slices
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError
from moorline_model import kinds, names
from moorline_model.api.grants import AddressRequest, Grant, UsageReport
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key
from moorline_model.network.addresses import AddressSet
from moorline_model.network.devices import subnet_slice
from moorline_model.network.leases import NetworkLease
from moorline_model.network.mentions import Mention

_REPORT_SECONDS = 2.0
_PAUSE_SECONDS = 0.05
_WANT_SECONDS = 5.0
_CONFIRM_SECONDS = 3.0
_SCARCE = 256
_BURST, _BUSY_SECONDS = 10.0, 1.0
"""After that many reports in quick succession, only an urgent one comes sooner than this."""
log = logging.getLogger(__name__)


class GrantSync:
    def __init__(
        self, cluster: Cluster, bus: Bus, membership: HubMembership, stranded: Mapping[Key, NetworkLease]
    ) -> None:
        self._cluster, self._bus, self._stranded = cluster, bus, stranded
        self._membership = membership
        self._record = GrantRecord(cluster)
        self._grants: dict[str, Grant] = {}
        self._census: dict[str, str] = {}
        self._wants: dict[bytes, tuple[AddressRequest, float]] = {}
        self._news, self._urgent = False, asyncio.Event()
        self._ordered = asyncio.Event()
        self._submitted_routers: set[Mention] = set()
        self._report_now, self._publish_now = cluster.watcher(), asyncio.Event()
        cluster.informer.listen(kinds.SLICE, lambda _old, _new: self._publish_now.set())

    async def load(self) -> None:
        """Needs no hub."""
        self._adopt(await self._record.load())

    async def confirmed(self) -> None:
        """Waits briefly for the hub's first order, since the grants are void if the cluster has been retired."""
        if any(grant.held for grant in self._grants.values()):
            await nudged(self._ordered, _CONFIRM_SECONDS)

    def rejoined(self) -> None:
        """A recovering hub waits for a report."""
        self._news = True
        self._urgent.set()
        self._report_now.set()

    def want(self, wants: Iterable[AddressRequest]) -> None:
        for want in wants:
            if encode(want) not in self._wants:
                self._news = True
                self._urgent.set()
            self._wants[encode(want)] = want, time.monotonic() + _WANT_SECONDS
            self._report_now.set()

    def capacity_changed(self, capacity: m.Capacity) -> None:
        self._news = True
        self._report_now.set()
        if self._wants or any(subnet.free <= _SCARCE for subnet in capacity.subnets):
            self._urgent.set()

    def routers_announced(self, announced: m.Routers) -> None:
        state, routers = self._cluster.state, set(announced.mentions)
        if routers != self._submitted_routers:
            state.mentions.count(routers, +1)
            state.mentions.count(self._submitted_routers, -1)
            self._submitted_routers = routers
            state.openings += 1
            self._cluster.notify()

    async def report(self) -> None:
        """One report is out at a time, so an order always answers the current record."""
        last, sent, allowance = None, 0.0, _BURST
        while True:
            standings, now = self._standings(), time.monotonic()
            if self._news or standings != last or now - sent >= _REPORT_SECONDS:
                allowance = max(0, min(_BURST, allowance + (now - sent) / _BUSY_SECONDS) - 1)
                self._news, last, sent = False, standings, now
                self._urgent.clear()
                try:
                    orders = await self._bus.call(subjects.REPORT, standings, self._cluster.state.name)
                except (Unavailable, Rejected):
                    orders = None
                if orders:
                    await self._obey(orders)
                    self._ordered.set()
            await asyncio.sleep(_PAUSE_SECONDS)
            await nudged(self._urgent, 0 if allowance >= 1 else _BUSY_SECONDS)
            await nudged(self._report_now, _REPORT_SECONDS / 2)

    async def publish(self) -> None:
        cluster = self._cluster
        while True:
            await self._publish_now.wait()
            self._publish_now.clear()
            wanted = [
                subnet_slice(subnet, (space.plan.usable[name] & space.granted).size)
                for space in cluster.state.address_cache.spaces.values()
                for name, subnet in space.plan.subnets.items()
                if subnet.reaches_cluster(cluster.state.name)
            ]
            published = cluster.informer.of(kinds.SLICE).values()
            ours = [each for each in published if each.metadata.labels.get(names.PUBLISHER_LABEL) == "agent"]
            try:
                cluster.check_lead()
                await slices.publish(cluster.client, cluster.informer, wanted, ours)
            except API_ERRORS as error:
                log.warning("cannot publish the subnets as ResourceSlices: %s", error)
                self._publish_now.set()
                await asyncio.sleep(_REPORT_SECONDS)
            await asyncio.sleep(4 * _PAUSE_SECONDS)

    def _standings(self) -> m.Standings:
        now, address_cache = time.monotonic(), self._cluster.state.address_cache
        self._wants = {key: entry for key, entry in self._wants.items() if entry[1] > now}
        spaces = {}
        for network, grant in self._grants.items():
            wants = tuple(want for want, _ in self._wants.values() if want.network == network)
            held = (a for lease in self._stranded.values() for space, a in lease.addresses if space == network)
            space, census = address_cache.space(network), self._census.get(network, "")
            used = space.taken & space.plan.covered
            spaces[network] = UsageReport(grant, used, wants, census, AddressSet.of(held), self._gateways(network))
        return m.Standings(spaces, self._membership.era)

    def _gateways(self, network: str) -> AddressSet:
        """The routers that the cluster's objects name in Subnets which their namespaces may use."""
        state = self._cluster.state
        plan = state.address_cache.space(network).plan
        named = (each for each in state.mentions.addresses if each.kind == "gateway" and each.is_in(network))
        return AddressSet.of(
            each.number
            for each in named
            if any(owner.reaches_cluster(state.name) and each.counts_in(owner) for owner in plan.owners(each.number))
        )

    async def _obey(self, orders: m.Orders) -> None:
        cluster, grants = self._cluster, dict(self._grants)
        for network, order in orders.spaces.items():
            space = cluster.state.address_cache.space(network)
            grants[network] = apply_grant_update(grants.get(network, Grant()), order, space.taken)
            space.grant(space.granted & grants[network].held)
            if space.gateways != order.gateways:
                space.gateways = order.gateways
                cluster.state.openings += 1
            if (space.unobtainable, self._census.get(network)) != (order.unobtainable, order.census):
                # Addresses that others merely use up change a pod's reason only once this cluster has none either.
                freed = bool(space.unobtainable - order.unobtainable)
                cluster.state.openings += freed or bool(self._wants)
                space.unobtainable, self._census[network] = order.unobtainable, order.census
                cluster.notify()
        if grants != self._grants:
            await self._store(Grants(grants))
            self._urgent.set()

    async def _store(self, grants: Grants) -> None:
        """Repeats the same write until its fate is known, and then takes whatever the record holds."""
        while True:
            try:
                await self._record.store(grants)
                return self._adopt(grants)
            except API_ERRORS as error:
                log.warning("cannot store the cluster's grants: %s", error)
                if isinstance(error, ApiError) and error.status in (CONFLICT, 404):
                    with contextlib.suppress(*API_ERRORS):
                        return await self.load()
            await asyncio.sleep(1)

    def _adopt(self, grants: Grants) -> None:
        self._grants, state = grants.spaces, self._cluster.state
        for network in {*self._grants, *state.address_cache.spaces}:
            grant = self._grants.get(network, Grant())
            state.address_cache.space(network).declare(grant.subnets)
            state.address_cache.space(network).grant(grant.held)
        state.openings += 1
        self._publish_now.set()
        self._cluster.notify()
