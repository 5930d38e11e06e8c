"""Finds the pods that run although the store has no record of that, so that none is hidden or placed again.

Each cluster is asked for its pods whenever the store has restarted, and again and again while it is retired. A pod that
the records do not have there is an orphan. It takes over its name's record if that stands for no other pod. Otherwise
it is recorded as a copy, which is listed and deleted with that name, and takes the name once it is free.
"""

import logging
from collections.abc import Iterator

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, PeriodicController, Requeue
from moorline_common.runtime.tasks import run_until_first
from moorline_common.sites.continuity import HubState
from moorline_common.sites.registry import SiteRegistry
from moorline_model.k8s.meta import Key
from moorline_scheduler.applications.recovery import recover_objects
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.dispatch.feeder import QueueFeeder
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore, Write, raise_first_failure

_PAUSE_SECONDS = 0.05
_RETIRED_SECONDS = 2.0
_BACKOFF = Backoff(first=_PAUSE_SECONDS, longest=0.5)
_MAYBE_NEVER_RAN = "or it never ran: the hub was restored from a snapshot that is older than the cluster's memory"
log = logging.getLogger(__name__)


class AdoptionController:
    def __init__(
        self,
        *,
        bus: Bus,
        store: WorkloadStore,
        clusters: ClusterHealth,
        registry: SiteRegistry,
        feeder: QueueFeeder,
        clock: Clock,
    ) -> None:
        self._bus = bus
        self._store = store
        self._clusters = clusters
        self._registry = registry
        self._feeder = feeder
        self._clock = clock
        self._asked: dict[str, tuple[str, bool]] = {}
        """For each cluster that answers, the hub's era and whether it was retired when its survey was queued."""
        self._surveys = Controller("the survey of cluster", self._survey, clock, workers=64, backoff=_BACKOFF)
        self._surveyed: dict[str, str] = {}
        """By cluster, the era in which its orphans were last recorded."""

    async def run(self) -> None:
        watch = PeriodicController("adoption", self._watch, self._clock, period=None, backoff=_BACKOFF)
        self._clusters.on_news(lambda news: watch.trigger() if news.has_gap else None)
        await run_until_first(watch.run(), self._surveys.run())

    async def _watch(self) -> Requeue:
        hub = self._clusters.hub
        current = {cluster: (hub.era, cluster in hub.retired) for cluster in self._clusters.joined()}
        self._surveyed = {cluster: era for cluster, era in self._surveyed.items() if cluster not in hub.retired}
        for cluster, standing in current.items():
            if self._asked.get(cluster) != standing:
                self._surveys.add(cluster)
        self._asked = current
        for name, keys in list(self._store.copies.items()):
            for key in list(keys):
                await self._promote_copy(name, key)
        return Requeue(_PAUSE_SECONDS if hub.recovering or self._store.copies else self._clusters.poll_seconds)

    async def _survey(self, cluster: str) -> Requeue | None:
        hub = self._clusters.hub
        if cluster not in self._asked or self._surveyed.get(cluster) == hub.era:
            return None
        await self._store.catch_up()
        pods, history = await self._adopt_orphans(cluster, hub)
        running = {pod.workload for pod in pods.values()}
        forgotten_before = history.since if hub.unproven is None else 0
        while writes := list(self._endings(cluster, set(history.nonces), forgotten_before, running)):
            await self._store.write_all(writes)
            await self._store.catch_up()
        beat = self._clusters.heartbeat(cluster)
        if beat and beat.object_changes and cluster in (*hub.awaits("pods"), *hub.retired):
            now = self._clusters.serial_now()
            await recover_objects(self._bus, self._store, cluster, now, is_retired=cluster in hub.retired)
        await self._registry.reported(cluster, "pods", hub.era)
        if cluster in hub.retired:
            return Requeue(_RETIRED_SECONDS)
        self._surveyed[cluster] = hub.era
        return None

    async def _adopt_orphans(self, cluster: str, hub: HubState) -> tuple[dict[Key, m.Tenant], m.RunHistory]:
        """Returns the cluster's pods and history, once each of those pods is recorded."""
        with_history = cluster in hub.awaits("pods")
        pods, history = await self._list_pods(cluster, with_history)
        orphans = set(pods)
        while orphans := {key for key in orphans if not self._is_recorded(pods[key], cluster)}:
            self._feeder.hold_back(cluster, orphans)
            await self._store.catch_up()
            own = {key: await self._store.read(key) for key in orphans}
            copies = {key: await self._store.read(lifecycle.copy_key(key, cluster)) for key in orphans}
            # Each write is over what was stored before the cluster was asked again, so a pod that moved on wins.
            pods, history = await self._list_pods(cluster, with_history)
            orphans = orphans & pods.keys()
            writes = (_adoption(pods[key], cluster, own[key], copies[key][1]) for key in orphans)
            await self._store.write_all([write for write in writes if write])
            await self._clock.sleep(_PAUSE_SECONDS)
        self._feeder.hold_back(cluster, set())
        return pods, history

    def _is_recorded(self, pod: m.Tenant, cluster: str) -> bool:
        return any(lifecycle.stands_for(record, pod.workload, cluster) for record in self._store.named(pod.key))

    async def _list_pods(self, cluster: str, with_history: bool) -> tuple[dict[Key, m.Tenant], m.RunHistory]:
        pods: dict[Key, m.Tenant] = {}
        while True:
            request = m.ListTenants(after=next(reversed(pods), None), with_history=with_history)
            page = await self._bus.call(subjects.TENANTS, request, cluster)
            pods |= {pod.key: pod for pod in page.pods}
            if not page.more:
                return pods, page.history

    def _endings(self, cluster: str, nonces: set[str], forgotten_before: float, running: set[str]) -> Iterator[Write]:
        """Ends the unplaced pods that have come and gone in the cluster since the store's snapshot, or may have."""
        if not nonces:
            return
        for key, record in self._store.workloads.items():
            if record.placement or record.id in running or (record.stage == "committing" and record.recovered):
                continue
            if record.nonce in nonces:
                yield Write(key, lifecycle.has_run(record, cluster), self._store.revision(key))
            elif record.submitted < forgotten_before:
                yield Write(key, lifecycle.has_run(record, cluster, _MAYBE_NEVER_RAN), self._store.revision(key))

    async def _promote_copy(self, name: Key, key: Key) -> None:
        """Gives a copy its name's record once that is free. The next pass removes the copy's own."""
        record, revision = await self._store.read(name)
        copy = self._store.workloads.get(key)
        if copy is None or copy.deleting:
            return
        if lifecycle.stands_for(record, copy.id, copy.cluster or ""):
            raise_first_failure(await self._store.write_all([Write(key, None, self._store.revision(key))]))
        elif promoted := lifecycle.under_own_name(copy, record):
            await self._store.catch_up()  # a deletion marks the copies before it removes the name's record
            if self._store.workloads.get(key) is copy:
                raise_first_failure(await self._store.write_all([Write(name, promoted, revision)]))


def _adoption(pod: m.Tenant, cluster: str, own: tuple[Workload | None, int], copy_revision: int) -> Write | None:
    """Returns the write that records an orphan: over its name's record if it can have that, or else as a copy."""
    record, revision = own
    if lifecycle.stands_for(record, pod.workload, cluster):
        return None
    found = lifecycle.found_in(pod, cluster)
    if named := lifecycle.under_own_name(found, record):
        return Write(named.key, named, revision)
    log.warning("cluster %s runs a pod %s/%s that is not the recorded one", cluster, *pod.key)
    return Write(found.key, found, copy_revision)
