"""A pod's entry in the scheduling queue, and a heap of such entries."""

import heapq
from collections.abc import Hashable
from typing import Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)


class QueuedPod(NamedTuple, Generic[K]):
    """Entries sort in the order in which pods are tried: by priority, then age, then arrival."""

    negative_priority: int
    created: float
    arrival: int
    """Unique, so the fields below never decide."""
    key: K
    signature: str
    """Equal for pods that fit in the same places. It may be empty until the pod is parked."""
    version: int
    """The caller's own, such as the revision of the pod's record."""
    queued_at: float


class PodHeap(Generic[K]):
    """A heap from which any pod can be removed. Removed entries are skipped when they come to the top."""

    def __init__(self) -> None:
        self._pods: dict[K, QueuedPod[K]] = {}
        self._heap: list[QueuedPod[K]] = []

    def __len__(self) -> int:
        return len(self._pods)

    def push(self, pod: QueuedPod[K]) -> None:
        self._pods[pod.key] = pod
        heapq.heappush(self._heap, pod)

    def remove(self, key: K) -> None:
        del self._pods[key]
        if len(self._heap) > 2 * len(self._pods) + 64:
            self._heap = sorted(self._pods.values())

    def peek(self) -> QueuedPod[K] | None:
        heap = self._heap
        while heap and self._pods.get(heap[0].key) is not heap[0]:
            heapq.heappop(heap)
        return heap[0] if heap else None

    def pop(self, most: int, before: QueuedPod[K] | None = None) -> list[QueuedPod[K]]:
        """Removes and returns the first pods, but none that comes after `before`."""
        taken: list[QueuedPod[K]] = []
        while len(taken) < most and (head := self.peek()) and (before is None or head < before):
            taken.append(self._pods.pop(heapq.heappop(self._heap).key))
        return taken
