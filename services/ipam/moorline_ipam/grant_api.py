"""Answers the clusters' reports with grants, and takes back those of a retired cluster."""

import asyncio
import logging
import uuid
from typing import NamedTuple, TypeAlias

from moorline_common import messages as m
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.sites.continuity import HubState
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import grants, metrics
from moorline_ipam.ledger import Ledger
from moorline_ipam.liveness import Liveness
from moorline_ipam.store import LedgerStore, Networks
from moorline_model.codec import digest
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import GrantUpdate, UsageReport

_Grounds: TypeAlias = tuple[str, list[str]]
"""A ledger's fingerprint, and its live clusters."""
log = logging.getLogger(__name__)
_decisions = DecisionLog(__name__)


class _Answer(NamedTuple):
    update: GrantUpdate
    grounds: _Grounds | None
    """What it rests on, if the report has left the ledger as it was. Otherwise None."""


class GrantApi:
    def __init__(self, store: LedgerStore, registry: SiteRegistry, liveness: Liveness, clock: Clock) -> None:
        self._store = store
        self._registry = registry
        self._liveness = liveness
        self._clock = clock

    async def report(self, request: m.Standings, cluster: str) -> m.Orders:
        hub = await self._registry.read()
        if request.era not in (None, hub.era):
            raise Unavailable("the hub's store has restarted, and the cluster has yet to join again")
        await self._liveness.note_report(cluster)
        stored = await self._store.networks()
        if request.repeats:
            basis = _basis(hub, cluster, [self._grounds(ledger) for ledger in await self._store.readable(stored)])
            orders = m.Orders({}, basis if basis == request.repeats else "")
        else:
            orders = await self._answer_all(request, cluster, hub, stored)
        for change in request.lease_changes:
            event = "addresses-released" if change.released else "addresses-leased"
            _decisions.info(event, change.pod, cluster=cluster, addresses=change.addresses)
        return orders

    async def _answer_all(self, request: m.Standings, cluster: str, hub: HubState, stored: Networks) -> m.Orders:
        """Answers for each address space. A ledger that cannot be read or written holds up no other."""
        networks = sorted({*stored.names, *request.spaces})
        usages = {network: request.spaces.get(network, UsageReport()) for network in networks}
        outcomes = await asyncio.gather(
            *(self._answer(cluster, hub, network, usage, stored.revision) for network, usage in usages.items())
        )
        if all(isinstance(outcome, _Answer | Unreadable) for outcome in outcomes):
            await self._registry.reported(cluster, "addresses", hub.era)
        answers = {network: one for network, one in zip(networks, outcomes, strict=True) if isinstance(one, _Answer)}
        grounds = [answer.grounds for answer in answers.values() if answer.grounds]
        basis = _basis(hub, cluster, grounds) if len(grounds) == len(networks) else ""
        return m.Orders({network: answer.update for network, answer in answers.items()}, basis)

    def _grounds(self, ledger: Ledger) -> _Grounds:
        return ledger.fingerprint, sorted(self._liveness.live(ledger))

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
    ) -> _Answer | Unavailable:
        async def step(ledger: Ledger) -> tuple[Ledger, _Answer]:
            after, update = grants.answer(
                ledger,
                cluster,
                usage,
                self._liveness.live(ledger),
                uuid.uuid4().hex,
                paused=bool(hub.awaits("addresses")),
                barred=cluster in hub.retired,
            )
            return after, _Answer(update, self._grounds(ledger) if after == ledger else None)

        started = self._clock.monotonic()
        try:
            answer = await self._store.update(network, step, as_of)
        except Unavailable as error:
            log.warning("cannot answer %s about network %r: %s", cluster, network, error)
            return error
        update = answer.update
        seconds = self._clock.monotonic() - started
        if update.grant.held != usage.grant.held:
            self._registry.advance()
            metrics.GRANT.observe(seconds)
            _log_change("granted", cluster, network, update.grant.held - usage.grant.held)
        if update.give_back:
            metrics.RECLAIM.observe(seconds)
            _log_change("reclaiming", cluster, network, update.give_back)
        return answer


def _basis(hub: HubState, cluster: str, grounds: list[_Grounds]) -> str:
    """Returns a digest of all that the answer to a report depends on, besides the report."""
    return digest((hub.era, bool(hub.awaits("addresses")), cluster in hub.retired, sorted(grounds)))


def _log_change(event: str, cluster: str, network: str, addresses: AddressSet) -> None:
    if addresses:
        _decisions.info(event, cluster=cluster, network=network, ranges=f"{addresses.lowest(4096)!r:.200}")
