"""Gives each pod that fits nowhere to the one cluster that is to add a node for it.

That cluster is written to the pod's record before it is asked to grow, and stays there until it gives the pod up or has
long been silent. So no two clusters grow for one pod, whichever scheduler owns it meanwhile.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Iterator
from typing import TypeAlias

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import MAX_BATCH_BYTES
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.subjects import Call
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import ScaleUpStatus, Unschedulable, codes_of
from moorline_scheduler.clusters import ClusterHealth, ClusterNews
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore, Write
from moorline_scheduling.fleet.choice import cluster_to_grow
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue
from moorline_scheduling.scale_up.forecast import MOST_PODS

_GATHER_SECONDS = 0.1
_REPEAT_SECONDS = 2.0
_SILENCE_SECONDS = 60.0
_MOST_VERDICTS = 20

_PodGroup: TypeAlias = list[Workload]
"""Pods of one signature, most urgent first."""
_StatusChanges: TypeAlias = Iterable[tuple[Workload, ScaleUpStatus | None]]


class ScaleUpController:
    def __init__(
        self,
        *,
        bus: Bus,
        identity: str,
        store: WorkloadStore,
        queue: SchedulingQueue[Key],
        clusters: ClusterHealth,
        constraints: FleetConstraints,
        clock: Clock,
    ) -> None:
        self._bus = bus
        self._identity = identity
        self._store = store
        self._queue = queue
        self._clusters = clusters
        self._constraints = constraints
        self._clock = clock
        self._growable: list[str] = []
        self._growing: set[str] = set()
        """The clusters whose last request from us had pods in it."""
        self._absent_since: dict[str, float] = {}
        self._controller = PeriodicController("scale-up", self._reconcile, clock, period=_REPEAT_SECONDS)
        queue.on_nodes_wanted(self._controller.trigger)
        clusters.on_news(self._on_news)

    async def run(self) -> None:
        await self._controller.run()

    def _on_news(self, _: ClusterNews) -> None:
        if self._queue.has_parked and self._clusters.growable() != self._growable:
            self._controller.trigger()

    async def _reconcile(self) -> None:
        await self._clock.sleep(_GATHER_SECONDS)
        started = self._clock.cpu_time()
        self._growable = self._clusters.growable()
        if self._growable:
            await self._assign_clusters()
        await self._ask_to_grow()
        spent = self._clock.cpu_time() - started
        await self._clock.sleep(min(3 * spent, _REPEAT_SECONDS))  # placing pods comes first

    def _waiting_pods(self) -> dict[str | None, list[_PodGroup]]:
        """Returns the pods that want a node, by the cluster that grows for them."""
        groups: dict[str | None, dict[str, _PodGroup]] = {}
        for pods in self._queue.wanting_nodes():
            for pod in pods:
                workload = self._store.workloads[pod.key]
                cluster = workload.scale_up.cluster if workload.scale_up else None
                groups.setdefault(cluster, {}).setdefault(pod.signature, []).append(workload)
        return {cluster: list(own.values()) for cluster, own in groups.items()}

    async def _assign_clusters(self) -> None:
        """Asks every cluster what it could add for the pods that no cluster grows for, and stores the best offers."""
        unassigned = self._waiting_pods().get(None, [])
        groups = [group for group in unassigned if ReasonCode.GRANT_PENDING not in codes_of(group[0].verdict)]
        asked: dict[str, list[_PodGroup]] = {}
        for group in groups:
            ruled_out = self._constraints.ruled_out(group[0])
            for cluster in self._growable:
                if cluster not in ruled_out:
                    asked.setdefault(cluster, []).append(group)
        replies = await asyncio.gather(*(self._ask(subjects.OFFER, cluster, own) for cluster, own in asked.items()))
        offers: dict[Key, dict[str, m.Prospect]] = {}
        for (cluster, own), reply in zip(asked.items(), replies, strict=True):
            for group, offer in zip(own, reply.prospects if reply else (), strict=False):
                offers.setdefault(group[0].key, {})[cluster] = offer
        for group in groups:
            if group[0].key in offers:
                await self._store_statuses(_best_offer(group, offers[group[0].key]))

    async def _ask_to_grow(self) -> None:
        """Sends each cluster its pods, and an empty request to one that has none left."""
        now = self._clock.monotonic()
        assigned = {cluster for cluster in self._waiting_pods() if cluster}
        self._absent_since = {name: self._absent_since.get(name, now) for name in assigned.difference(self._growable)}
        for cluster in sorted(assigned | self._growing):
            groups = self._waiting_pods().get(cluster, [])
            reply = await self._ask(subjects.GROW, cluster, groups) if cluster in self._growable else None
            if not groups or now - self._absent_since.get(cluster, now) > _SILENCE_SECONDS:
                self._growing.discard(cluster)
                await self._store_statuses((workload, None) for group in groups for workload in group)
            elif reply:
                self._growing.add(cluster)
                await self._store_statuses(_confirmed(cluster, groups, reply))

    async def _ask(
        self, call: Call[m.Demands, m.Prospects], cluster: str, groups: list[_PodGroup]
    ) -> m.Prospects | None:
        """Asks about as many of the groups as fit one message. Returns None if the cluster does not answer."""
        demands = []
        size = 0
        for group in groups:
            names = {workload.id: workload.key[1] for workload in group[:MOST_PODS]}
            demand = m.Demand(bundle=self._store.dependencies.bundle(group[0]), pods=names)
            size += len(encode(demand))
            if size > MAX_BATCH_BYTES:
                break
            demands.append(demand)
        request = m.Demands(scheduler=self._identity, demands=tuple(demands))
        with contextlib.suppress(RemoteError):
            return await self._bus.call(call, request, cluster)
        return None

    async def _store_statuses(self, changes: _StatusChanges) -> None:
        """Writes each status to its pod's record, unless the pod has changed since the cluster was asked."""
        writes = []
        for seen, status in changes:
            current = self._store.workloads.get(seen.key)
            if current is None or current.stage != "pending" or status == seen.scale_up:
                continue
            if (current.id, current.scale_up) == (seen.id, seen.scale_up):
                writes.append(Write(seen.key, lifecycle.with_scale_up(current, status), self._store.revision(seen.key)))
        await self._store.write_all(writes)


def _best_offer(group: _PodGroup, offers: dict[str, m.Prospect]) -> _StatusChanges:
    """Gives the best offer as many of the pods as it takes. The others are offered again."""
    if ranks := {cluster: offer.rank for cluster, offer in offers.items() if offer.groups}:
        cluster = cluster_to_grow(ranks)
        node_groups = offers[cluster].groups
        return [(pod, ScaleUpStatus(cluster, node_groups[pod.id])) for pod in group if node_groups.get(pod.id)]
    verdicts = tuple(verdict for cluster in sorted(offers) for verdict in offers[cluster].verdicts)[:_MOST_VERDICTS]
    nodes_help = isinstance(group[0].verdict, Unschedulable) and group[0].verdict.more_nodes_help
    status = ScaleUpStatus(verdicts=verdicts) if verdicts and nodes_help else None
    return [(pod, status) for pod in group]


def _confirmed(
    cluster: str, groups: list[_PodGroup], reply: m.Prospects
) -> Iterator[tuple[Workload, ScaleUpStatus | None]]:
    """Yields the node group of each pod that the cluster still grows for, and None for each that it gives up."""
    for group, offer in zip(groups, reply.prospects, strict=False):
        for pod in group:
            if node_group := offer.groups.get(pod.id):
                yield pod, ScaleUpStatus(cluster, node_group)
            elif pod.id not in offer.groups and offer.verdicts:
                yield pod, None
