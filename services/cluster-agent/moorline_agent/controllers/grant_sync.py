"""Reports the cluster's use of addresses to ipam, and keeps its grants in a ConfigMap and in the engine's state.

An address stops being used before the record gives it up, and starts being used only after the record has it.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.grant_update import apply_grant_update
from moorline_agent.controllers.lease_changes import LeaseChanges
from moorline_agent.membership import HubMembership
from moorline_agent.records.grants import GrantRecord, Grants
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_with_backoff
from moorline_common.sites.pace import lease_report_seconds, slowdown
from moorline_kube.client import CONFLICT, NOT_FOUND, ApiError
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import AddressRequest, Grant, GrantUpdate, UsageReport
from moorline_model.network.leases import NetworkLease
from moorline_model.network.mentions import Mention
from moorline_model.network.shares import combined
from moorline_model.network.vlan_pools import VlanPool
from moorline_scheduling.events import ClusterEvent

_REPORT_SECONDS = 2.0
_PAUSE_SECONDS = 0.05
_WANT_SECONDS = 5.0
_CONFIRM_SECONDS = 3.0
_SCARCE = 256
_BURST_REPORTS = 10.0
_BUSY_SECONDS = 1.0
"""After a burst of reports, only an urgent one comes sooner than this."""
_STORE_BACKOFF = Backoff(first=1, longest=1)
log = logging.getLogger(__name__)


def only_leased_more(before: m.Standings, after: m.Standings) -> bool:
    """Returns whether the cluster has at most leased more of its grants, which takes nothing from another cluster."""
    spaces = dict(after.spaces)
    for network, old in before.spaces.items():
        new = spaces.get(network)
        if new is None or old.used - new.used or new.used - old.used - new.grant.held:
            return False
        spaces[network] = replace(new, used=old.used)
    return replace(after, spaces=spaces) == before


class GrantSync:
    def __init__(
        self,
        cluster: Cluster,
        bus: Bus,
        membership: HubMembership,
        unconfirmed: Mapping[Key, NetworkLease],
        clock: Clock,
    ) -> None:
        """`unconfirmed` has the leases of ended pods whose nodes do not answer."""
        self._cluster = cluster
        self._bus = bus
        self._membership = membership
        self._unconfirmed = unconfirmed
        self._clock = clock
        self._record = GrantRecord(cluster.client, cluster.config.namespace)
        self._lease_changes = LeaseChanges(cluster.informer)
        self._grants: dict[str, Grant] = {}
        self._census: dict[str, str] = {}
        self.elsewhere: dict[str, AddressSet] | None = None
        """By network, what other clusters hold. None until ipam has answered in this term."""
        self._wants: dict[bytes, tuple[AddressRequest, float]] = {}
        """Each with the time when it lapses."""
        self._earmarked: Mapping[str, AddressSet] = {}
        self._keeps_all_until = 0.0
        self._submitted_routers: set[Mention] = set()
        self._exchange: tuple[m.Standings, m.Orders] | None = None
        """The last full report and its answer, if that has a basis."""
        self._must_report = False
        self._is_unanswered = False
        self._changed = asyncio.Event()
        self._urgent = asyncio.Event()
        self._answered = asyncio.Event()
        self._listeners: list[Callable[[], None]] = []
        cluster.state.changes.subscribe(lambda _: self._changed.set())
        membership.on_new_era(self._report_at_once)  # a recovering hub waits for a report

    def on_change(self, listener: Callable[[], None]) -> None:
        """Has the listener called whenever the grants or the Subnets have changed."""
        self._listeners.append(listener)

    async def load(self) -> None:
        """Reads the grants from the cluster. It needs no hub."""
        self._adopt(await self._record.load())

    async def confirmed(self) -> None:
        """Waits briefly for ipam's first answer, since the grants are void if the cluster has been retired."""
        if any(grant.held for grant in self._grants.values()):
            await self._clock.wait_for(self._answered, _CONFIRM_SECONDS)

    def want(self, requests: Iterable[AddressRequest]) -> None:
        """Asks ipam, for the next few seconds, for addresses that a pod lacks."""
        for request in requests:
            key = encode(request)
            if key not in self._wants:
                self._report_at_once()
            self._wants[key] = request, self._clock.monotonic() + _WANT_SECONDS
            self._changed.set()

    def earmark(self, addresses: Mapping[str, AddressSet]) -> None:
        """Keeps these addresses, by network, for pods whose nodes are on their way. They are reported as in use."""
        if addresses != self._earmarked:
            self._earmarked = addresses
            self._report_at_once()

    def keep_all(self, seconds: float) -> None:
        """Gives nothing back for this long. A new leader has yet to work out what its predecessor had earmarked."""
        self._keeps_all_until = self._clock.monotonic() + seconds

    def _in_use(self, network: str) -> AddressSet:
        space = self._cluster.state.address_cache.space(network)
        return space.taken | (self._earmarked[network] & space.granted) if network in self._earmarked else space.taken

    async def run(self) -> None:
        """Reports again and again. One report is out at a time, so an answer always concerns the current record."""
        async with (
            self._bus.listening(subjects.CAPACITY, self._on_capacity),
            self._bus.listening(subjects.ROUTERS, self._on_routers),
        ):
            last_report = None
            sent_at = 0.0
            allowance = _BURST_REPORTS
            while True:
                report = self._usage()
                now = self._clock.monotonic()
                if (
                    self._must_report
                    or now - sent_at >= self._period()
                    or self._is_news(report, last_report, now - sent_at)
                ):
                    allowance = max(0, min(_BURST_REPORTS, allowance + (now - sent_at) / _BUSY_SECONDS) - 1)
                    last_report = report
                    sent_at = now
                    await self._send(report)
                await self._clock.sleep(_PAUSE_SECONDS)
                await self._clock.wait_for(self._urgent, 0 if allowance >= 1 else _BUSY_SECONDS)
                await self._clock.wait_for(self._changed, _REPORT_SECONDS / 2)

    def _period(self) -> float:
        """Returns when an unchanged report is repeated. ipam expects the same of each address space's clusters."""
        if self._wants or self._is_unanswered:
            return _REPORT_SECONDS
        sizes = (len(grant.roster) for grant in self._grants.values())
        return _REPORT_SECONDS * slowdown(min(sizes, default=self._membership.fleet_size))

    def _is_news(self, report: m.Standings, last: m.Standings | None, seconds_since: float) -> bool:
        if last and seconds_since < lease_report_seconds(self._membership.fleet_size):
            return not only_leased_more(last, report)
        return report != last

    def _report_at_once(self) -> None:
        self._must_report = True
        self._urgent.set()
        self._changed.set()

    def _on_capacity(self, capacity: m.Capacity) -> None:
        self._exchange = None
        self._must_report = True
        self._changed.set()
        if self._wants or any(subnet.free <= _SCARCE for subnet in capacity.subnets):
            self._urgent.set()

    def _on_routers(self, announced: m.Routers) -> None:
        routers = set(announced.mentions)
        if routers != self._submitted_routers:
            self._cluster.state.mentions.count(routers, +1)
            self._cluster.state.mentions.count(self._submitted_routers, -1)
            self._submitted_routers = routers
            self._announce_change()

    async def _send(self, report: m.Standings) -> None:
        self._must_report = self._is_unanswered = False
        self._urgent.clear()
        try:
            answer = await self._answer_to(report)
        except RemoteError:
            self._is_unanswered = True
            return
        grants = self._grants | {network: self._apply(network, update) for network, update in answer.spaces.items()}
        if grants != self._grants:
            await self._store(Grants(grants))
            self._urgent.set()
        elsewhere = {network: update.elsewhere for network, update in answer.spaces.items()}
        if elsewhere != self.elsewhere:
            self.elsewhere = elsewhere
            for listener in self._listeners:
                listener()
        self._answered.set()

    async def _answer_to(self, report: m.Standings) -> m.Orders:
        """Asks only whether the last answer still holds, if it was to the same report."""
        if self._exchange and self._exchange[0] == report:
            answer = self._exchange[1]
            if (await self._call(m.Standings({}, report.era, repeats=answer.basis))).basis == answer.basis:
                return answer
        self._exchange = None
        answer = await self._call(report)
        self._exchange = (report, answer) if answer.basis else None
        return answer

    async def _call(self, report: m.Standings) -> m.Orders:
        changes = self._lease_changes.take()
        try:
            return await self._bus.call(subjects.REPORT, replace(report, lease_changes=changes), self._cluster.name)
        except RemoteError:
            self._lease_changes.put_back(changes)
            raise

    def _usage(self) -> m.Standings:
        now = self._clock.monotonic()
        self._wants = {key: (request, until) for key, (request, until) in self._wants.items() if until > now}
        unconfirmed = [pair for lease in self._unconfirmed.values() for pair in lease.addresses]
        kept = [pair for allocation in self._cluster.state.allocations.idle() for pair in allocation.addresses]
        spaces = {}
        for network, grant in self._grants.items():
            space = self._cluster.state.address_cache.space(network)
            spaces[network] = UsageReport(
                grant=grant,
                used=self._in_use(network) & space.plan.covered,
                wants=tuple(request for request, _ in self._wants.values() if request.network == network),
                census=self._census.get(network, ""),
                stranded=AddressSet.of(address for own, address in unconfirmed if own == network),
                gateways=self._gateways(network),
                kept=AddressSet.of(address for own, address in kept if own == network) & space.plan.covered,
                namespace_use=space.namespaces.report(space.plan),
            )
        return m.Standings(spaces=spaces, era=self._membership.era)

    def _gateways(self, network: str) -> AddressSet:
        """Returns the routers that the cluster's objects name in Subnets which their namespaces may use."""
        state = self._cluster.state
        plan = state.address_cache.space(network).plan
        return AddressSet.of(
            mention.number
            for mention in state.mentions.addresses
            if mention.kind == "gateway" and mention.is_in(network)
            for subnet in plan.owners(mention.number)
            if subnet.reaches_cluster(state.name) and mention.counts_in(subnet)
        )

    def _apply(self, network: str, update: GrantUpdate) -> Grant:
        """Stops using what is to be given back, and returns the grant that is to be stored."""
        space = self._cluster.state.address_cache.space(network)
        kept = self._in_use(network)
        if self._clock.monotonic() < self._keeps_all_until:
            kept |= space.granted
        use = space.namespaces.report(space.plan)
        grant = apply_grant_update(self._grants.get(network, Grant()), update, kept, use)
        space.grant(space.granted & grant.held)
        space.namespaces.shares = combined(min, space.namespaces.shares or {}, grant.shares)
        if space.namespaces.unobtainable != update.unobtainable_shares:
            space.namespaces.unobtainable = update.unobtainable_shares
            self._announce_change()
        if space.gateways != update.gateways:
            space.gateways = update.gateways
            self._announce_change()
        if (space.unobtainable, self._census.get(network)) != (update.unobtainable, update.census):
            # Addresses that others merely use up change a pod's reason only once this cluster has none either.
            if self._wants:
                self._announce_change()
            elif freed := space.unobtainable - update.unobtainable:
                self._cluster.state.changes.emit(ClusterEvent.CLAIM_RELEASED, freed)
            space.unobtainable = update.unobtainable
            self._census[network] = update.census
            self._changed.set()
        return grant

    async def _store(self, grants: Grants) -> None:
        """Repeats the same write until its fate is known, and then takes whatever the record holds."""

        async def attempt() -> Grants:
            try:
                await self._record.store(grants)
            except RemoteError as error:
                log.warning("cannot store the cluster's grants: %s", error)
                if isinstance(error, ApiError) and error.status in (CONFLICT, NOT_FOUND):
                    return await self._record.load()
                raise
            return grants

        self._adopt(await retry_with_backoff(attempt, self._clock, _STORE_BACKOFF, lambda _error, _failures: True))

    def _adopt(self, grants: Grants) -> None:
        self._grants = grants.spaces
        address_cache = self._cluster.state.address_cache
        for network in {*self._grants, *address_cache.spaces}:
            grant = self._grants.get(network, Grant())
            address_cache.space(network).declare(grant.subnets)
            address_cache.space(network).grant(grant.held)
            address_cache.space(network).namespaces.shares = grant.shares
        self._adopt_vlan_pools(self._grants.get("", Grant()).vlan_pools)
        self._announce_change()
        for listener in self._listeners:
            listener()

    def _adopt_vlan_pools(self, pools: tuple[VlanPool, ...]) -> None:
        state = self._cluster.state
        if tuple(state.objects(VlanPool).values()) != pools:
            for old in list(state.objects(VlanPool).values()):
                state.remove(old)
            for pool in pools:
                state.put(pool)

    def _announce_change(self) -> None:
        self._cluster.state.changes.emit(ClusterEvent.ADDRESSES_CHANGED)
