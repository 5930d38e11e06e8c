"""Answers the clusters' reports with grants, and takes back those of a retired cluster."""

import asyncio
import logging
import uuid

from moorline_common import messages as m
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.sites.continuity import HubState
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import grants, metrics
from moorline_ipam.ledger import Ledger
from moorline_ipam.store import LedgerStore
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import GrantUpdate, UsageReport

log = logging.getLogger(__name__)
_decisions = DecisionLog(__name__)


class GrantApi:
    def __init__(self, store: LedgerStore, registry: SiteRegistry, clock: Clock) -> None:
        self._store = store
        self._registry = registry
        self._clock = clock

    async def report(self, request: m.Standings, cluster: str) -> m.Orders:
        """Answers for each address space. A ledger that cannot be read or written holds up no other."""
        hub = await self._registry.read()
        if request.era not in (None, hub.era):
            raise Unavailable("the hub's store has restarted, and the cluster has yet to join again")
        stored = await self._store.networks()
        networks = sorted({*stored.names, *request.spaces})
        usages = {network: request.spaces.get(network, UsageReport()) for network in networks}
        answers = await asyncio.gather(
            *(self._answer(cluster, hub, network, usage, stored.revision) for network, usage in usages.items())
        )
        if all(isinstance(answer, GrantUpdate | Unreadable) for answer in answers):
            await self._registry.reported(cluster, "addresses", hub.era)
        for change in request.lease_changes:
            event = "addresses-released" if change.released else "addresses-leased"
            _decisions.info(event, change.pod, cluster=cluster, addresses=change.addresses)
        by_network = zip(networks, answers, strict=True)
        return m.Orders({network: answer for network, answer in by_network if isinstance(answer, GrantUpdate)})

    async def grants(self, _: m.Empty) -> m.Books:
        ledgers = await self._store.readable()
        granted = {
            ledger.network: {cluster: account.held | account.offered for cluster, account in ledger.accounts.items()}
            for ledger in ledgers
        }
        subnets = tuple(subnet for ledger in ledgers for subnet in ledger.subnets)
        return m.Books(granted, subnets, vlan_pools=tuple(pool for ledger in ledgers for pool in ledger.vlan_pools))

    async def retire(self, request: m.Retire) -> m.Empty:
        """Takes back the grants of a cluster that a scheduler has retired."""

        async def without_cluster(ledger: Ledger) -> tuple[Ledger, None]:
            return grants.retire(ledger, request.cluster) if request.cluster in ledger.accounts else ledger, None

        if request.cluster not in (await self._registry.read()).retired:
            raise Rejected(f"cluster {request.cluster} has not been retired: run `moorline retire`")
        for ledger in await self._store.readable():
            await self._store.update(ledger.network, without_cluster)
        _decisions.info("grants-revoked", cluster=request.cluster)
        return m.Empty()

    async def _answer(
        self, cluster: str, hub: HubState, network: str, usage: UsageReport, as_of: int
    ) -> GrantUpdate | Unavailable:
        async def step(ledger: Ledger) -> tuple[Ledger, GrantUpdate]:
            return grants.answer(
                ledger,
                cluster,
                usage,
                self._clock.time(),
                uuid.uuid4().hex,
                paused=bool(hub.awaits("addresses")),
                barred=cluster in hub.retired,
            )

        started = self._clock.monotonic()
        try:
            update = await self._store.update(network, step, as_of)
        except Unavailable as error:
            log.warning("cannot answer %s about network %r: %s", cluster, network, error)
            return error
        seconds = self._clock.monotonic() - started
        if update.grant.held != usage.grant.held:
            self._registry.advance()
            metrics.GRANT.observe(seconds)
            _log_change("granted", cluster, network, update.grant.held - usage.grant.held)
        if update.give_back:
            metrics.RECLAIM.observe(seconds)
            _log_change("reclaiming", cluster, network, update.give_back)
        return update


def _log_change(event: str, cluster: str, network: str, addresses: AddressSet) -> None:
    if addresses:
        _decisions.info(event, cluster=cluster, network=network, ranges=f"{addresses.lowest(4096)!r:.200}")
