"""Tells the ipam service when each holding starts and ends.

An end is stored in the ConfigMaps `moorline-addresses-history-N` before its lease is released, and stays there until
the hub has it. A start needs no storing, since the lease shows it for as long as the holding lasts.
"""

import contextlib
import heapq
import itertools
import logging
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.history.holdings import holdings_of_claim, holdings_of_pod
from moorline_agent.membership import HubMembership
from moorline_agent.records.pages import PagedRecord
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.sites.pace import heartbeat_seconds
from moorline_kube.client import ApiError
from moorline_model import kinds
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.pods import Pod
from moorline_model.network.history import Holding
from moorline_model.network.holdings import network_status, reported_interfaces
from moorline_model.network.leases import lease_of

MOST_UNSENT = 50_000
"""Of the ends that wait for the hub. Past that, the oldest are dropped."""
_PAUSE_SECONDS = 1.0
_REPEAT_SECONDS = 6 * 3600
"""The hub drops old records, so it is told again of the holdings that go on."""
log = logging.getLogger(__name__)


class HistoryRecorder:
    def __init__(self, cluster: Cluster, bus: Bus, membership: HubMembership, clock: Clock) -> None:
        self._cluster = cluster
        self._bus = bus
        self._membership = membership
        self._clock = clock
        self._record = PagedRecord(cluster.client, cluster.config.namespace, "moorline-addresses-history", Holding)
        self._starts: dict[str, Holding] = {}
        self._ends: dict[str, Holding] = {}
        """Both are by id, and have what the hub has yet to hear."""
        self._releasing: set[tuple[str, str]] = set()
        """The claims and pods, by UID, whose ends are noted and whose leases are still there."""
        self._repeat_at = 0.0
        self._is_dropping = False
        self._writer = PeriodicController(
            "the history's record", self._record.flush, clock, period=None, pause=_PAUSE_SECONDS
        )
        self.sender = PeriodicController("the history", self._send_and_pause, clock, period=_REPEAT_SECONDS)

    async def load(self) -> None:
        self._ends = {holding.id: holding for holding in sorted(await self._record.load(), key=lambda one: one.until)}
        self._cluster.informer.listen(kinds.CLAIM, self._on_claim, existing=False)
        self._cluster.informer.listen(kinds.POD, self._on_pod, existing=False)

    async def run(self) -> None:
        await self._writer.run()

    def repeat(self) -> None:
        """Has all that goes on sent again, since the hub may have lost it."""
        self._repeat_at = 0
        self.sender.trigger()

    async def before_release(self, claim: ResourceClaim) -> None:
        """Returns once the lease's end is stored. If the cluster refuses that, the lease is released all the same."""
        if (key := _lease_key(claim)) not in self._releasing:
            self._releasing.add(key)
            self._note(ended=holdings_of_claim(claim))
        with contextlib.suppress(ApiError):
            await self._record.flush()

    async def recent(self, query: m.FindHistory) -> m.History:
        """Returns the holdings that go on, and those whose ends the hub may not have yet."""
        claims = self._cluster.informer.of(kinds.CLAIM).values()
        going_on = self._going_on(claim for claim in claims if _may_match(claim, query))
        matching = filter(query.matches, itertools.chain(going_on, self._ends.values()))
        latest = heapq.nlargest(query.limit + 1, matching, key=lambda holding: holding.position)
        return m.History({self._cluster.name: latest[: query.limit]}, more=len(latest) > query.limit)

    def _going_on(self, claims: Iterable[ResourceClaim]) -> Iterator[Holding]:
        for claim in claims:
            if _lease_key(claim) not in self._releasing:
                yield from holdings_of_claim(claim)
        for pod in self._cluster.informer.of(kinds.POD).values():
            yield from self._shown_by(pod)

    def _shown_by(self, pod: Pod | None) -> list[Holding]:
        return holdings_of_pod(self._cluster.state, pod) if pod and _network_status(pod) else []

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        """A lease counts from when its node has reported the interfaces. One that is rolled back never had any."""
        if old and self._releasing and (key := _lease_key(old)) in self._releasing:
            if new and _lease_key(new) == key:
                return
            self._releasing.remove(key)
            old = None
        before, after = (holdings_of_claim(one) if one and reported_interfaces(one) else [] for one in (old, new))
        self._compare(before, after)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if _network_status(old) != _network_status(new):
            self._compare(self._shown_by(old), self._shown_by(new))

    def _compare(self, before: list[Holding], after: list[Holding]) -> None:
        if before != after:
            earlier, later = ({holding.id: holding for holding in holdings} for holdings in (before, after))
            self._starts |= {key: holding for key, holding in later.items() if key not in earlier}
            self._note(ended=(holding for key, holding in earlier.items() if key not in later))

    def _note(self, ended: Iterable[Holding]) -> None:
        now = round(self._clock.time(), 3)
        for holding in ended:
            key = holding.id
            self._starts.pop(key, None)
            self._ends[key] = replace(holding, until=now)
            self._record.put(key, self._ends[key])
            self._writer.trigger()
        while len(self._ends) > MOST_UNSENT:
            if not self._is_dropping:
                log.warning("the hub has missed %d holdings, so the oldest are dropped from the history", MOST_UNSENT)
            self._is_dropping = True
            self._forget(next(iter(self._ends)))
        self.sender.trigger()

    def _forget(self, key: str) -> None:
        self._ends.pop(key, None)
        self._record.discard(key)

    async def _send_and_pause(self) -> None:
        """The hub syncs its disk for each message, so a site sends no more of them than heartbeats at rest."""
        await self._send()
        await self._clock.sleep(heartbeat_seconds(self._membership.fleet_size))

    async def _send(self) -> None:
        for batch in batches(list(self._ends.values()), m.MOST_HOLDINGS):
            await self._add(batch)
            for holding in batch:
                self._forget(holding.id)
            self._writer.trigger()
        self._is_dropping = False
        for batch in batches(list(self._starts.values()), m.MOST_HOLDINGS):
            await self._add(batch)
            for holding in batch:
                self._starts.pop(holding.id, None)
        if self._clock.monotonic() >= self._repeat_at:
            attached = filter(reported_interfaces, self._cluster.informer.of(kinds.CLAIM).values())
            for batch in batches(list(self._going_on(attached)), m.MOST_HOLDINGS):
                await self._add(batch, repeated=True)
            self._repeat_at = self._clock.monotonic() + _REPEAT_SECONDS / 2

    async def _add(self, holdings: tuple[Holding, ...], *, repeated: bool = False) -> None:
        await self._bus.call(subjects.ADD_HISTORY, m.AddHistory(holdings, repeated), self._cluster.name)


def _lease_key(claim: ResourceClaim) -> tuple[str, str]:
    lease = lease_of(claim)
    return claim.uid, lease.pod_uid if lease else ""


def _network_status(pod: Pod | None) -> str | None:
    return network_status(pod) if pod and not pod.finished else None


def _may_match(claim: ResourceClaim, query: m.FindHistory) -> bool:
    """Rules out, cheaply, a lease whose addresses are all others."""
    lease = lease_of(claim)
    if lease is None or query.addresses is None or not all(one.addresses for one in lease.attachments):
        return lease is not None
    return any(address in query.addresses for _, address in lease.addresses)
