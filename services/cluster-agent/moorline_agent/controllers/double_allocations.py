"""Finds devices with more holders than they can have, and has a pod of Moorline's give way unless it has started.

The webhook that prevents this fails open, so it can happen while the agent is down or has no webhooks.
"""

from moorline_agent import metrics
from moorline_agent.cluster import Cluster, created_at, is_fleet_pod
from moorline_agent.controllers.eviction import Evictor
from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_scheduling.dra.conflicts import Overuse, holders, overuses

_AGAIN_SECONDS = 1.0


class DoubleAllocations:
    def __init__(self, cluster: Cluster, evictor: Evictor, clock: Clock) -> None:
        self._cluster = cluster
        self._evictor = evictor
        self._suspects: set[Key] = set()
        self._found: tuple[m.DoubleAllocation, ...] = ()
        self._controller = PeriodicController("the search for double allocations", self._reconcile, clock, period=None)
        cluster.informer.listen(kinds.CLAIM, self._on_claim)

    async def run(self) -> None:
        metrics.DOUBLE_ALLOCATIONS.set_function(lambda: len(self._found))
        try:
            await self._controller.run()
        finally:
            metrics.DOUBLE_ALLOCATIONS.set_function(int)

    def reports(self) -> tuple[m.DoubleAllocation, ...]:
        return self._found

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        is_allocated = new and new.status.allocation and not (old and old.status.allocation == new.status.allocation)
        if new and is_allocated and overuses(self._cluster.state, new):
            self._suspects.add(new.key)
            self._controller.trigger()

    async def _reconcile(self) -> Requeue | None:
        found = self._search()
        self._found = tuple(_report(overuse, claims) for overuse, claims in found.items())
        for overuse in found:
            if self._who_gives_way(overuse):
                for claim in holders(self._cluster.state, overuse):  # the watch may not have shown a release yet
                    await self._cluster.refresh(kinds.CLAIM, claim.key)
                for pod in self._who_gives_way(overuse):
                    await self._give_way(pod, overuse)
        return Requeue(_AGAIN_SECONDS) if found else None

    def _search(self) -> dict[Overuse, list[ResourceClaim]]:
        state = self._cluster.state
        found: dict[frozenset[object], tuple[Overuse, list[ResourceClaim]]] = {}
        for key in sorted(self._suspects):
            claim = self._cluster.claim(key)
            overused = overuses(state, claim) if claim else []
            if not overused:
                self._suspects.remove(key)
            for overuse in overused:
                claims = holders(state, overuse)
                self._suspects.update(claim.key for claim in claims)  # three may share it, and this one leave first
                if len(claims) > 1 and all(map(self._is_written, claims)):
                    found.setdefault(overuse.rivals, (overuse, claims))
        return dict(found.values())

    def _is_written(self, claim: ResourceClaim) -> bool:
        """A nominated pod holds the devices of its victims too, and gets them only once those are free."""
        stored = self._cluster.claim(claim.key)
        return stored is not None and stored.status.allocation is not None

    def _who_gives_way(self, overuse: Overuse) -> list[Pod]:
        """Returns the pods of the newest claim that only Moorline's pods use, if none of them has started."""
        state = self._cluster.state
        claims = holders(state, overuse)
        if len(claims) < 2 or not any(overuse in overuses(state, claim) for claim in claims):
            return []
        users = [self._staying_users(claim) for claim in claims]
        if not all(users) or any(map(self._is_being_bound, (pod for pods in users for pod in pods))):
            return []  # one claim is about to be released, or the binder is about to see the conflict itself
        yielding = [pods for pods in users if all(_is_ours(pod) and not pod.has_started for pod in pods)]
        return max(yielding, key=lambda pods: max(map(created_at, pods)), default=[])

    def _staying_users(self, claim: ResourceClaim) -> list[Pod]:
        uids = {consumer.uid for consumer in claim.status.reserved_for}
        pods = (self._cluster.pod((claim.namespace, consumer.name)) for consumer in claim.status.reserved_for)
        return [pod for pod in pods if pod and pod.uid in uids and not (pod.finished or _is_leaving_unstarted(pod))]

    def _is_being_bound(self, pod: Pod) -> bool:
        return _is_ours(pod) and not pod.spec.node_name

    async def _give_way(self, pod: Pod, overuse: Overuse) -> None:
        marks: Json = {"annotations": {names.GAVE_WAY: "/".join(overuse.device)}}
        if is_fleet_pod(pod):  # it stays until the hub has learnt that it is to be placed again
            marks["finalizers"] = sorted({*pod.metadata.finalizers, names.UNRECORDED_FINALIZER})
        pod = await self._cluster.update(kinds.POD, pod, {"metadata": marks})
        message = f"Device {'/'.join(overuse.device)} was also given to another pod, so this one gives way."
        await self._evictor.evict(pod, "DeviceAllocatedTwice", message)
        metrics.GAVE_WAY.inc()


def _is_ours(pod: Pod) -> bool:
    return pod.spec.scheduler_name == names.SCHEDULER


def _is_leaving_unstarted(pod: Pod) -> bool:
    return pod.metadata.deletion_timestamp is not None and not pod.has_started


def _report(overuse: Overuse, claims: list[ResourceClaim]) -> m.DoubleAllocation:
    pods = {(claim.namespace, consumer.name) for claim in claims for consumer in claim.status.reserved_for}
    return m.DoubleAllocation(
        "/".join(overuse.device), tuple(sorted(claim.key for claim in claims)), tuple(sorted(pods))
    )
