"""Tells the schedulers that the cluster is there, when room may have opened, and which of their pods changed."""

import asyncio
import itertools
from collections.abc import Callable

from msgspec.structs import replace

from moorline_agent.applications.live_objects import LiveObjects
from moorline_agent.applications.states import StateLog
from moorline_agent.cluster import Cluster, is_fleet_pod
from moorline_agent.membership import HubMembership
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.sites.pace import heartbeat_seconds
from moorline_model import kinds
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.disruption import PriorityClass, by_class_name
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_scheduling.events import OPENINGS, ClusterEvent
from moorline_scheduling.queue.news import NewsCollector

_PAUSE_SHARE = 0.03
"""Of the period: the least time between two heartbeats, so that a burst of changes shares one."""
_ARRIVAL_SECONDS = 0.3
"""Only pods that wait for a neighbour care that a pod was added, and they can wait this long."""
_MOST_CHANGES = 1000


class Heartbeats:
    def __init__(
        self,
        *,
        cluster: Cluster,
        bus: Bus,
        term: str,
        membership: HubMembership,
        group_count: Callable[[], int],
        states: StateLog,
        live: LiveObjects,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._bus = bus
        self._membership = membership
        self._group_count = group_count
        self._states = states
        self._live = live
        self._clock = clock
        self._last = m.Heartbeat(term=term, sequence=0)
        self._changed_pods: dict[Key, None] = {}
        self._news = NewsCollector(cluster.state)
        self._openings = 0
        self._arrivals = 0
        self._sent_at = 0.0
        self._due_at = 0.0
        self._wake = asyncio.Event()

    async def run(self) -> None:
        """Reports no earlier change of a pod, since at a first heartbeat the hub assumes that all have changed."""
        self._cluster.informer.listen(kinds.POD, self._on_pod, existing=False)
        self._cluster.informer.listen(kinds.CLAIM, self._on_claim)
        self._cluster.state.changes.subscribe(self._on_event)
        self._membership.on_new_era(self._beat_by)
        self._states.on_change(lambda _: self._beat_by())
        try:
            async with self._bus.listening(subjects.ROLL_CALL, lambda _: self._beat_by()):
                while True:
                    if self._clock.monotonic() >= self._due_at or self._group_count() != self._last.groups:
                        await self._bus.publish(subjects.HEARTBEAT, self._next(), self._cluster.name)
                    await self._clock.sleep(_PAUSE_SHARE * self._last.period)
                    await self._clock.wait_for(self._wake, self._due_at - self._clock.monotonic())
        finally:
            await self._bus.publish(subjects.HEARTBEAT, replace(self._last, leaving=True), self._cluster.name)

    def _next(self) -> m.Heartbeat:
        state = self._cluster.state
        news = self._news.take()
        self._last = m.Heartbeat(
            term=self._last.term,
            sequence=self._last.sequence + 1,
            labels=state.labels,
            nodes=int(state.table.live.sum()),
            pods=len(state.pods.by_uid),
            openings=self._openings,
            opened_by=tuple(news.events & OPENINGS),
            vacancy=news.vacancy,
            release=news.release,
            arrivals=self._arrivals,
            changed=tuple(itertools.islice(self._changed_pods, _MOST_CHANGES)),
            groups=self._group_count(),
            era=self._membership.era,
            period=heartbeat_seconds(self._membership.fleet_size),
            object_changes=self._states.changes,
            kinds={name: kind.namespaced for name, kind in self._live.further.items()},
            priorities={name: one.value for name, one in by_class_name(state.objects(PriorityClass).values()).items()},
        )
        self._changed_pods = dict.fromkeys(itertools.islice(self._changed_pods, _MOST_CHANGES, None))
        self._sent_at = self._clock.monotonic()
        self._due_at = 0 if self._changed_pods else self._sent_at + self._last.period
        return self._last

    def _beat_by(self, deadline: float = 0) -> None:
        if deadline < self._due_at:
            self._due_at = deadline
            self._wake.set()

    def _on_event(self, event: ClusterEvent) -> None:
        if event is ClusterEvent.POD_ADDED:
            self._arrivals += 1
            self._beat_by(self._sent_at + _ARRIVAL_SECONDS)
        else:
            self._openings += 1
            self._beat_by()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and is_fleet_pod(old) and _progress(old) != _progress(new):
            self._changed_pods[old.key] = None
            self._beat_by()

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old and _holds_other(old, new) and (pods := self._cluster.claims_serving.targets(old)):
            self._changed_pods |= dict.fromkeys(pods)
            self._beat_by()


def _holds_other(old: ResourceClaim, new: ResourceClaim | None) -> bool:
    """Returns whether the claim has been released, or has had an address replaced."""
    return not (new and new.status.allocation) or lease_of(old) not in (None, lease_of(new))


def _progress(pod: Pod | None) -> object:
    return pod and (pod.status.phase, pod.metadata.deletion_timestamp, pod.metadata.deletion_grace_period_seconds)
