"""What the scheduler's activities share, and the one place that says what each workload needs next."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence

from moorline_common.errors import Unavailable
from moorline_common.kv.store import Conflict
from moorline_model.api.reports import Shortage
from moorline_model.codec import convert
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.verdicts import Invalid, Unschedulable, blocked, tally
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.dispatch.cluster_backoff import ClusterBackoff
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.fleet.affinity import allows
from moorline_scheduling.queue import QueuedPod, SchedulingQueue
from moorline_scheduling.resolved_pod import pod_signature

_NOT_FOR_NODES = {"hub-recovering", "work-budget", "address-taken", "mac-taken"}
"""No cluster is asked to grow for a pod that waits for one of these."""


class Desk:
    def __init__(self, books: WorkloadStore, fleet: ClusterHealth, peers: ShardRing) -> None:
        self.books, self.fleet, self.peers = books, fleet, peers
        self.work_waits = asyncio.Event()
        self.waiting, self.objections = SchedulingQueue(self.work_waits.set), ClusterBackoff()
        self.follow_up: Callable[[str, Key], None] = lambda _cluster, _key: None
        self.busy: set[Key] = set()
        """Workloads that an activity is working on. They are routed again when it lets go."""
        self.stuck: dict[Key, tuple[tuple[int, float], str]] = {}
        """Our pending pods that fitted nowhere when last tried, each with its place in the queue and its shape."""
        self.stuck_changed = asyncio.Event()
        self._strays: dict[str, set[Key]] = {}

    def set_strays(self, cluster: str, keys: set[Key]) -> None:
        """The names under which the cluster runs pods that have no record yet. Nothing is placed under them."""
        before = self._strays.pop(cluster, set())
        if keys:
            self._strays[cluster] = keys
        for key in before ^ keys:
            self.route(key)

    def _is_ours_to_place(self, workload: Workload) -> bool:
        contested = self._strays and any(workload.key in keys for keys in self._strays.values())
        return workload.stage == "pending" and self.peers.owns(workload) and not contested

    def route(self, key: Key) -> None:
        if "@" in key[1]:  # a copy came or went, which changes whether a pod of its name can be placed
            self.enqueue((key[0], key[1].partition("@")[0]))
        if key in self.busy:
            return
        workload, revision, now = self.books.workloads.get(key), self.books.revision(key), time.monotonic()
        if workload is None or not self._is_ours_to_place(workload):
            self.waiting.forget(key, now)
            if self.stuck.pop(key, None):
                self.stuck_changed.set()
            if workload and workload.cluster and (workload.stage == "committing" or workload.deleting):
                self.follow_up(workload.cluster, key)
        elif self.waiting.revision(key) != revision:
            self.enqueue(key)

    def enqueue(self, key: Key) -> None:
        """Queues a pending pod afresh, even if it is parked."""
        workload, now = self.books.workloads.get(key), time.monotonic()
        if workload and key not in self.busy and self._is_ours_to_place(workload):
            pod = convert(workload.pod, Pod)
            shape = pod_signature(pod, (self.objections.standing(workload.id, now), self._copy_homes(key)))
            self.waiting.add(
                QueuedPod(-pod.spec.priority, workload.submitted, key, self.books.revision(key), shape, now)
            )

    def park(self, waiter: QueuedPod, verdict: Unschedulable | Invalid) -> None:
        self.waiting.park(waiter, verdict, time.monotonic())
        if isinstance(verdict, Invalid) or any(each.code in _NOT_FOR_NODES for each in verdict.shortages):
            self.stuck.pop(waiter.key, None)
        elif self.stuck.get(waiter.key) != (entry := ((waiter.urgency, waiter.submitted), waiter.shape)):
            self.stuck[waiter.key] = entry
            self.stuck_changed.set()

    def barred(self, workload: Workload) -> dict[str, Unschedulable]:
        """The clusters that are not to be asked about the pod, and why."""
        if refusal := self._fleet_wide_bar(workload):
            return dict.fromkeys(self.fleet.known(), refusal)
        objections = self.objections.standing(workload.id, time.monotonic())
        barred = {name: blocked("cluster-refused", text) for name, text in objections.items()}
        for claim in workload.named_claims:
            for home in {user.cluster for user in self.books.users_of(claim)}:
                barred |= {name: blocked("cluster-excluded", name) for name in self.fleet.known() if name != home}
        return barred

    def _fleet_wide_bar(self, workload: Workload) -> Unschedulable | None:
        """A pod is not placed while another of its name runs, or while an awaited cluster may have it."""
        for home in self._copy_homes(workload.key):
            return blocked("cluster-refused", f"another pod of this name runs in {home}: delete both, and apply again")
        if awaited := self.fleet.hub.awaits("pods"):
            metadata = convert(workload.pod, Object).metadata
            if unheard := [name for name in awaited if workload.named_claims or allows(metadata, name, None)]:
                return Unschedulable(
                    tally(Shortage("hub-recovering", what=name) for name in unheard), more_nodes_help=False
                )
        return None

    def _copy_homes(self, key: Key) -> list[str | None]:
        return [each.cluster for each in self.books.named(key) if each.is_copy]

    def held_elsewhere(self, cluster: str, fixed: Iterable[FixedUse]) -> Unschedulable | None:
        """Says which of the addresses and MACs a submitted pod has, or may have, in another cluster."""
        for use in fixed:
            if any(holder.cluster != cluster for holder in self.books.holders_of(use)):
                return blocked(f"{use.kind}-taken", use.label)
            for name in self.fleet.hub.awaits("pods"):
                return blocked("hub-recovering", name)
        return None

    def has_rival(self, workload: Workload) -> bool:
        """Says whether a claim, address or MAC of a pod that is about to be committed is in another cluster."""
        users = (user for claim in workload.named_claims for user in self.books.users_of(claim))
        if any(user.cluster != workload.cluster for user in users):
            return True
        return self.held_elsewhere(workload.cluster or "", workload.fixed) is not None

    def let_go(self, keys: list[Key]) -> None:
        for key in keys:
            self.busy.remove(key)
            self.route(key)

    async def write(self, key: Key, workload: Workload | None, revision: int) -> int | None:
        """The new revision, or None if the write failed or may have. The mirror will show which."""
        try:
            return await self.books.write(key, workload, revision)
        except Conflict:
            await asyncio.sleep(0.01)
        except Unavailable:
            await asyncio.sleep(0.5)
        return None

    async def write_all(self, writes: Sequence[tuple[Workload, int]]) -> list[int | None]:
        results = await self.books.write_all(writes)
        if failures := [each for each in results if isinstance(each, Exception)]:
            await asyncio.sleep(0.01 if all(isinstance(each, Conflict) for each in failures) else 0.5)
        return [None if isinstance(each, Exception) else each for each in results]
