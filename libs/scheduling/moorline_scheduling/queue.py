"""The pods that one scheduler has yet to place: a queue by priority and age, and the parked ones by shape. Pure.

Waking a shape sends only its first pod back to the queue. The others follow if that one fits, or gets another answer.

A pod that fits, but has to wait for a later round, joins the backlog of the clusters that it fits. Pods behind it keep
out of those clusters, and go on to the others.
"""

import heapq
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from moorline_model.k8s.meta import Key
from moorline_model.reasons.verdicts import WAITS_FOR_PODS, Invalid, Unschedulable

_REWRITES_PER_SECOND = 200
SMALLEST_ROUND, LARGEST_ROUND = 16, 1024


class QueuedPod(NamedTuple):
    urgency: int
    """The negative of the pod's priority."""
    submitted: float
    key: Key
    revision: int
    shape: str
    since: float


@dataclass
class _Lot:
    verdict: Unschedulable | Invalid
    told: float
    pods: dict[Key, QueuedPod] = field(default_factory=dict)


@dataclass
class _Backlog:
    heap: list[QueuedPod] = field(default_factory=list)
    served: int = 0
    """How many of those that were last taken from it did not come back."""


class SchedulingQueue:
    def __init__(self, on_queued: Callable[[], None] = lambda: None) -> None:
        self.wakings = 0
        self._on_queued = on_queued
        self._heap: list[QueuedPod] = []
        self._backlogs: dict[frozenset[str], _Backlog] = {}
        self._taken_from: dict[Key, _Backlog] = {}
        self._queued: dict[Key, QueuedPod] = {}
        self._parked: dict[Key, QueuedPod] = {}
        self._lots: dict[str, _Lot] = {}

    @property
    def queued(self) -> int:
        return len(self._queued)

    @property
    def parked(self) -> int:
        return len(self._parked)

    def revision(self, key: Key) -> int | None:
        waiter = self._queued.get(key) or self._parked.get(key)
        return waiter.revision if waiter else None

    def add(self, waiter: QueuedPod) -> None:
        self._unpark(waiter.key)
        self._queued[waiter.key] = waiter
        heapq.heappush(self._heap, waiter)
        self._on_queued()

    def forget(self, key: Key, now: float) -> None:
        self._unpark(key)
        if waiter := self._queued.pop(key, None):
            self.wake_shape(waiter.shape, 1, now)  # it may have stood for its shape

    def defer(self, waiter: QueuedPod, clusters: frozenset[str]) -> bool:
        """Puts a pod that was taken into the backlog of the clusters that it fits. Says whether it is new to any."""
        self._queued[waiter.key] = waiter
        heapq.heappush(self._backlogs.setdefault(clusters, _Backlog()).heap, waiter)
        if source := self._taken_from.pop(waiter.key, None):
            source.served -= 1
        return source is None

    def take(self, most: int, live: Collection[str] = (), busy: Collection[str] = ()) -> list[QueuedPod]:
        """The next round's pods, in order: some from each backlog, and up to `most` others.

        `busy` are the clusters that can be sent no more commits for now.
        """
        taken: list[QueuedPod] = []
        self._taken_from = {}
        for clusters, backlog in list(self._backlogs.items()):
            if self._head(backlog.heap) is None:
                del self._backlogs[clusters]
            elif not clusters.issubset(busy):
                share = self._pop(backlog.heap, min(max(2 * backlog.served, SMALLEST_ROUND), LARGEST_ROUND))
                self._taken_from |= dict.fromkeys((waiter.key for waiter in share), backlog)
                backlog.served = len(share)
                taken += share
        open_clusters = set(live).difference(busy)
        if live and not open_clusters:
            return sorted(taken)
        for head, clusters in self.backlog_heads():
            open_clusters -= clusters
            if not open_clusters:  # any pod behind this one would only join a backlog
                return sorted(taken + self._pop(self._heap, most, before=head))
        return sorted(taken + self._pop(self._heap, most))

    def backlog_heads(self) -> list[tuple[QueuedPod, frozenset[str]]]:
        """The first pod of each backlog with its clusters, in order."""
        heads = ((self._head(backlog.heap), clusters) for clusters, backlog in self._backlogs.items())
        return sorted(((head, clusters) for head, clusters in heads if head), key=lambda pair: pair[0])

    def _head(self, heap: list[QueuedPod]) -> QueuedPod | None:
        while heap and self._queued.get(heap[0].key) is not heap[0]:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def _pop(self, heap: list[QueuedPod], most: int, before: QueuedPod | None = None) -> list[QueuedPod]:
        taken: list[QueuedPod] = []
        while len(taken) < most and (head := self._head(heap)) and (before is None or head < before):
            taken.append(self._queued.pop(heapq.heappop(heap).key))
        return taken

    def park(self, waiter: QueuedPod, verdict: Unschedulable | Invalid, now: float) -> None:
        """A new answer sends the rest of the shape round to be told. New numbers alone do so at a bounded rate."""
        lot = self._lots.get(waiter.shape)
        if lot and lot.verdict != verdict:
            rested = now - lot.told >= (len(lot.pods) - _REWRITES_PER_SECOND) / _REWRITES_PER_SECOND
            if rested or _codes(lot.verdict) != _codes(verdict):
                self.wake_shape(waiter.shape, len(lot.pods), now)
        self._lots.setdefault(waiter.shape, _Lot(verdict, now)).pods[waiter.key] = self._parked[waiter.key] = waiter

    def wake(self, now: float, *, only_for_company: bool = False) -> None:
        self.wakings += 1
        for shape, lot in list(self._lots.items()):
            if not only_for_company or _codes(lot.verdict) & WAITS_FOR_PODS:
                self.wake_shape(shape, 1, now)

    def wake_shape(self, shape: str, count: int, now: float) -> None:
        for waiter in heapq.nsmallest(count, self._lots[shape].pods.values()) if shape in self._lots else ():
            self.add(waiter._replace(since=now))

    def _unpark(self, key: Key) -> None:
        if waiter := self._parked.pop(key, None):
            del self._lots[waiter.shape].pods[key]
            if not self._lots[waiter.shape].pods:
                del self._lots[waiter.shape]


def _codes(verdict: Unschedulable | Invalid) -> set[str]:
    return {shortage.code for shortage in verdict.shortages} if isinstance(verdict, Unschedulable) else {verdict.reason}
