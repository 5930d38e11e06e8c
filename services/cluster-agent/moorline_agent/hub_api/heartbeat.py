"""Tells the schedulers that the cluster is there, when room may have opened, and which of their pods changed."""

import asyncio
import itertools
import time
from collections.abc import Callable

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.hub_api.membership import HubMembership
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.tasks import nudged
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod

_SECONDS = 1.0
_PAUSE_SECONDS = 0.03
_ARRIVAL_SECONDS = 0.3
_MOST_CHANGES = 1000


def _outline(pod: Pod | None) -> object:
    return pod and (pod.status.phase, pod.metadata.deletion_timestamp)


class Heartbeats:
    def __init__(
        self, cluster: Cluster, bus: Bus, term: str, membership: HubMembership, groups: Callable[[], int] = int
    ) -> None:
        self._membership = membership
        self._cluster, self._bus, self._term, self._groups = cluster, bus, term, groups
        self._changed: dict[Key, None] | None = None
        self._wake = cluster.watcher()
        self._due = 0.0
        cluster.informer.listen(kinds.POD, self._pod_changed)
        cluster.informer.listen(kinds.CLAIM, self._claim_changed)

    def beat_now(self) -> None:
        self._due = 0
        self._wake.set()

    async def run(self) -> None:
        state, told, sent = self._cluster.state, tuple[int, ...](), 0.0
        self._changed = {}  # before the first heartbeat, the hub assumes that everything changed
        beat = m.Heartbeat(self._term, 0)
        try:
            while True:
                if told and told[1] != state.arrivals:  # only pods that wait for company care, and they can wait
                    self._due = min(self._due, sent + _ARRIVAL_SECONDS)
                news = not told or told[0] != state.openings or beat.groups != self._groups()
                if self._changed or news or time.monotonic() >= self._due:
                    sent = time.monotonic()
                    changed = tuple(itertools.islice(self._changed, _MOST_CHANGES))
                    self._changed = dict.fromkeys(itertools.islice(self._changed, _MOST_CHANGES, None))
                    told, self._due = (state.openings, state.arrivals), time.monotonic() + _SECONDS
                    sizes = int(state.table.live.sum()), len(state.pods.by_uid)
                    beat = m.Heartbeat(
                        self._term,
                        beat.sequence + 1,
                        state.labels,
                        *sizes,
                        state.openings,
                        state.arrivals,
                        changed,
                        groups=self._groups(),
                        era=self._membership.era,
                    )
                    await self._bus.publish(subjects.HEARTBEAT, beat, state.name)
                await asyncio.sleep(_PAUSE_SECONDS)
                await nudged(self._wake, 0 if self._changed else self._due - time.monotonic())
        finally:
            await self._bus.publish(subjects.HEARTBEAT, replace(beat, leaving=True), state.name)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (
            old
            and self._changed is not None
            and names.WORKLOAD in old.metadata.annotations
            and _outline(old) != _outline(new)
        ):
            self._changed[old.key] = None

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old and self._changed is not None and not (new and new.status.allocation):
            self._changed |= dict.fromkeys(self._cluster.belongings.targets(old))
