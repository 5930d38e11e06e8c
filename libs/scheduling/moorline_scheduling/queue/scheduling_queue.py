"""The pods that a scheduler has yet to place. The hub, the agent and `plan` each use one.

A pod is in one of five places:

- **active**: it is tried as soon as its turn comes, by priority and then age.
- **in flight**: `pop` has handed it out. The attempt ends with `done`, `park`, `back_off` or `defer`.
- **unschedulable**: it fitted nowhere, and is parked with the pods of its signature until an event may change that.
- **backoff**: its attempt failed, and it becomes active after a delay.
- **backlog**: it fits, and waits for a cluster that can take more.

An event wakes only the first pod of a signature. The others follow if that one fits, or gets another verdict.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Collection, Hashable, Set
from typing import Generic, TypeVar

from moorline_model.reasons.codes import HELD_BACK, NOMINATED, ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, Verdict, codes_of, may_need_new_node, same_cause
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.queue.backlogs import Backlogs
from moorline_scheduling.queue.heap import PodHeap, QueuedPod
from moorline_scheduling.queue.news import News
from moorline_scheduling.queue.wake_index import WakeIndex, WakeRule

K = TypeVar("K", bound=Hashable)
RETRY_ALL_SECONDS = 15
"""How often a scheduler calls `refresh`, which keeps the numbers in parked pods' reasons fresh."""
_MOST_REFRESHED = 100
"""Of the signatures that wait for events alone."""
_ENDED_BY_TIME = {ReasonCode.WORK_BUDGET, ReasonCode.GRANT_PENDING, *NOMINATED, *HELD_BACK}
_REMEMBERED_NEWS = 256
_RETELLINGS_PER_SECOND = 200
"""Bounds how fast parked pods are tried again only to refresh the numbers in their reasons."""


class _ParkedPods(PodHeap[K]):
    """The unschedulable pods of one signature."""

    def __init__(self, verdict: Verdict, now: float) -> None:
        super().__init__()
        self.verdict = verdict
        self.since = now
        self.waits_for_events = isinstance(verdict, Unschedulable) and codes_of(verdict).isdisjoint(_ENDED_BY_TIME)
        self.is_stale = False
        """An event may have changed the verdict, and none of the pods has been tried since."""


class SchedulingQueue(Generic[K]):
    def __init__(self, now: Callable[[], float], wake_events: Callable[[Verdict], Set[ClusterEvent]]) -> None:
        """`now` is a monotonic clock. `wake_events` returns the events that can end a verdict."""
        self.backlogs: Backlogs[K] = Backlogs()
        self._now = now
        self._wake_events = wake_events
        self._arrivals = itertools.count()
        self._pods: dict[K, QueuedPod[K]] = {}
        """The latest entry of every pod, wherever it is."""
        self._active: PodHeap[K] = PodHeap()
        self._parked: dict[str, _ParkedPods[K]] = {}
        """The signature that was tried longest ago comes first."""
        self._wake_index = WakeIndex()
        self._heap_of: dict[K, PodHeap[K]] = {}
        self._in_flight: dict[K, int] = {}
        """For each pod, the number of the last event before it was popped."""
        self._backing_off: dict[K, float] = {}
        self._backoff_ends: list[tuple[float, int, K]] = []
        self._failures: dict[K, int] = {}
        self._event_number = 0
        self._latest_news: deque[News | None] = deque(maxlen=_REMEMBERED_NEWS)
        """None stands for `wake_all`."""
        self._want_nodes: set[K] = set()
        self._ready_listeners: list[Callable[[], None]] = []
        self._node_listeners: list[Callable[[], None]] = []
        self._attempt_listeners: list[Callable[[K], None]] = []

    def on_ready(self, listener: Callable[[], None]) -> None:
        """Has the listener called whenever a pod becomes active or starts to back off."""
        self._ready_listeners.append(listener)

    def on_nodes_wanted(self, listener: Callable[[], None]) -> None:
        """Has the listener called whenever a pod joins or leaves `wanting_nodes`."""
        self._node_listeners.append(listener)

    def on_attempt_end(self, listener: Callable[[K], None]) -> None:
        """Has the listener called whenever a pod ceases to be in flight. It must not change the queue."""
        self._attempt_listeners.append(listener)

    # Adding and removing

    def add(self, key: K, *, priority: int, created: float, signature: str = "", version: int = 0) -> None:
        """Queues a pod, or a change to one. A pod that is in flight or backing off becomes active after that."""
        old = self._pods.get(key)
        arrival = old.arrival if old else next(self._arrivals)
        self._pods[key] = pod = QueuedPod(-priority, created, arrival, key, signature, version, self._now())
        if key not in self._in_flight and key not in self._backing_off:
            if old:
                self._take_out(old)
            self._activate(pod)

    def delete(self, key: K) -> None:
        """Removes a pod, if it is there. An attempt that is under way still has to be ended."""
        old = self._pods.pop(key, None)
        if old and key not in self._in_flight:
            self._take_out(old)
            self._forget(key)

    # Attempts

    def pop(self, most: int = 1, *, live: Collection[str] = (), busy: Collection[str] = ()) -> list[QueuedPod[K]]:
        """Hands out the next pods in order: up to `most` active ones, and some from each backlog.

        `live` are the clusters that answer, and `busy` those that can be sent no more pods for now.
        """
        self._end_backoffs()
        if not live and not self.backlogs:
            pods = self._active.pop(most)
        else:
            pods = self.backlogs.pop(busy)
            open_clusters = set(live).difference(busy)
            if open_clusters or not live:
                pods += self._active.pop(most, before=self.backlogs.barrier(open_clusters))
            pods.sort()
        for pod in pods:
            del self._heap_of[pod.key]
            self._in_flight[pod.key] = self._event_number
        return pods

    def done(self, pod: QueuedPod[K]) -> None:
        """Ends an attempt after which the pod needs no other, unless it was added again meanwhile."""
        latest = self._end_attempt(pod)
        if latest is pod:
            del self._pods[pod.key]
            self._forget(pod.key)
        elif latest:
            self._activate(latest)
        self._keep_waking(pod.signature)

    def park(self, pod: QueuedPod[K], verdict: Verdict, *, signature: str = "", version: int | None = None) -> None:
        """Ends an attempt that found no node. `version` is the pod's new one, if the attempt itself has changed it."""
        popped_after = self._in_flight[pod.key]
        latest = self._end_attempt(pod)
        if latest is pod or (latest and (latest.version, latest.signature) == (version, pod.signature)):
            parked = pod._replace(signature=signature or pod.signature, version=version or pod.version)
            self._park(parked, verdict, popped_after)
            if parked.signature != pod.signature:
                self._keep_waking(parked.signature)
        elif latest:
            self._activate(latest)
        self._keep_waking(pod.signature)

    def back_off(self, pod: QueuedPod[K], delay: Callable[[int], float]) -> None:
        """Ends an attempt that failed. `delay` returns the seconds to wait after that many failures in a row."""
        if self._end_attempt(pod):
            self._failures[pod.key] = failures = self._failures.get(pod.key, 0) + 1
            self._backing_off[pod.key] = until = self._now() + delay(failures)
            heapq.heappush(self._backoff_ends, (until, pod.arrival, pod.key))
            self._set_wants_node(pod.key, False)
            for listener in self._ready_listeners:
                listener()
        self._keep_waking(pod.signature)

    def defer(self, pod: QueuedPod[K], clusters: frozenset[str]) -> bool:
        """Ends an attempt by putting the pod into the backlog of its clusters. Returns whether it is new there."""
        latest = self._end_attempt(pod)
        if latest is pod:
            self._put(pod, self.backlogs.heap_for(clusters))
        elif latest:
            self._activate(latest)
        else:
            self._keep_waking(pod.signature)
        return not self.backlogs.note_return(pod.key)

    # Waking

    def notify(self, news: News) -> None:
        """Wakes the first pod of each signature whose verdict the news can end."""
        self._remember(news)
        self._put_in_doubt(self._wake_index.helped_by(news))

    def wake_all(self) -> None:
        """Wakes the first pod of every signature."""
        self._remember(None)
        self._put_in_doubt(list(self._parked))

    def refresh(self) -> None:
        """Wakes the signatures that time alone can help, and of the others those that were tried longest ago."""
        patient = [signature for signature, parked in self._parked.items() if parked.waits_for_events]
        self._put_in_doubt(self._parked.keys() - patient[_MOST_REFRESHED:])

    def _remember(self, news: News | None) -> None:
        self._event_number += 1
        self._latest_news.append(news)

    def _put_in_doubt(self, signatures: Collection[str]) -> None:
        for signature in signatures:
            self._parked[signature].is_stale = True
            self.wake_signature(signature, 1)

    def wake_signature(self, signature: str, count: int) -> None:
        """Makes the first parked pods of a signature active. Call it when a pod like them has fitted."""
        if (parked := self._parked.get(signature)) is None:
            return
        for pod in parked.pop(count):
            self._pods[pod.key] = woken = pod._replace(queued_at=self._now())
            self._activate(woken)
        if not parked:
            self._drop_signature(signature)

    # Looking

    def version(self, key: K) -> int | None:
        return self._pods[key].version if key in self._pods else None

    def is_in_flight(self, key: K) -> bool:
        return key in self._in_flight

    def known_verdict(self, signature: str) -> Verdict | None:
        """Returns the verdict of the parked pods of a signature, if no event has put it in doubt."""
        parked = self._parked.get(signature)
        return None if parked is None or parked.is_stale else parked.verdict

    def wanting_nodes(self) -> list[list[QueuedPod[K]]]:
        """Returns by signature, in order, the pods that a new node might help. One stays while it is tried again."""
        groups: dict[str, list[QueuedPod[K]]] = {}
        for pod in sorted(self._pods[key] for key in self._want_nodes if key in self._pods):
            groups.setdefault(pod.signature, []).append(pod)
        return list(groups.values())

    def seconds_until_ready(self) -> float | None:
        """Returns 0 if a pod is active or in a backlog, else the time until a backoff ends, else None."""
        self._end_backoffs()
        if self._active or self.backlogs:
            return 0
        return self._backoff_ends[0][0] - self._now() if self._backoff_ends else None

    @property
    def has_parked(self) -> bool:
        return bool(self._parked)

    @property
    def parked_count(self) -> int:
        return sum(map(len, self._parked.values()))

    @property
    def queued_count(self) -> int:
        return len(self._active) + len(self.backlogs) + len(self._backing_off)

    def _park(self, pod: QueuedPod[K], verdict: Verdict, popped_after: int) -> None:
        """Parks a pod. A new verdict first wakes the others of its signature, so that they are given it too."""
        now = self._now()
        earlier = self._parked.get(pod.signature)
        if earlier is not None and earlier.verdict != verdict:
            rested = now - earlier.since >= len(earlier) / _RETELLINGS_PER_SECOND - 1
            if rested or not same_cause(earlier.verdict, verdict):
                self.wake_signature(pod.signature, len(earlier))
        parked = self._parked.pop(pod.signature) if pod.signature in self._parked else _ParkedPods(verdict, now)
        self._parked[pod.signature] = parked
        rule = WakeRule.of(verdict, -pod.negative_priority, self._wake_events)
        self._wake_index.put(pod.signature, rule)
        # News that came during the attempt may not have been seen by it.
        missed = self._event_number - popped_after
        unseen = itertools.islice(reversed(self._latest_news), missed)
        parked.is_stale = missed > _REMEMBERED_NEWS or any(news is None or rule.is_met(news) for news in unseen)
        self._pods[pod.key] = pod
        self._put(pod, parked)
        self._failures.pop(pod.key, None)
        self._set_wants_node(pod.key, may_need_new_node(verdict))

    def _keep_waking(self, signature: str) -> None:
        """Wakes the next pod of a signature whose verdict is in doubt, since the one that was to find out has not."""
        if signature in self._parked and self._parked[signature].is_stale:
            self.wake_signature(signature, 1)

    def _end_attempt(self, pod: QueuedPod[K]) -> QueuedPod[K] | None:
        """Returns the pod's latest entry: the same if nothing has changed, and None if it was deleted meanwhile."""
        del self._in_flight[pod.key]
        for listener in self._attempt_listeners:
            listener(pod.key)
        latest = self._pods.get(pod.key)
        if latest is None:
            self._forget(pod.key)
        return latest

    def _activate(self, pod: QueuedPod[K]) -> None:
        self._put(pod, self._active)
        for listener in self._ready_listeners:
            listener()

    def _put(self, pod: QueuedPod[K], heap: PodHeap[K]) -> None:
        heap.push(pod)
        self._heap_of[pod.key] = heap

    def _take_out(self, pod: QueuedPod[K]) -> None:
        heap = self._heap_of.pop(pod.key, None)
        if heap is None:
            return
        heap.remove(pod.key)
        if not isinstance(heap, _ParkedPods):
            self._keep_waking(pod.signature)
        elif not heap:
            self._drop_signature(pod.signature)

    def _drop_signature(self, signature: str) -> None:
        del self._parked[signature]
        self._wake_index.discard(signature)

    def _forget(self, key: K) -> None:
        self._failures.pop(key, None)
        self._backing_off.pop(key, None)
        self._set_wants_node(key, False)

    def _set_wants_node(self, key: K, wants: bool) -> None:
        if wants != (key in self._want_nodes):
            self._want_nodes ^= {key}
            for listener in self._node_listeners:
                listener()

    def _end_backoffs(self) -> None:
        while self._backoff_ends and self._backoff_ends[0][0] <= self._now():
            until, _, key = heapq.heappop(self._backoff_ends)
            if self._backing_off.get(key) == until:
                del self._backing_off[key]
                self._activate(self._pods[key])
