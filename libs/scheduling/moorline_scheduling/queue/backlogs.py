"""The pods that fit, but have to wait until their clusters can take more.

Such a pod joins the backlog of the clusters that it fits. Pods behind it keep out of those clusters, and go on to the
others, so one slow cluster holds up no other.
"""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

from moorline_scheduling.queue.heap import PodHeap, QueuedPod

K = TypeVar("K", bound=Hashable)
SMALLEST_BATCH = 16
LARGEST_BATCH = 1024


def next_batch_size(served: int) -> int:
    """Returns how many pods to take next, after that many of the last batch were dealt with."""
    return min(max(2 * served, SMALLEST_BATCH), LARGEST_BATCH)


class _Backlog(PodHeap[K]):
    served = 0
    """How many of those that were last taken from it did not come back."""


class Backlogs(Generic[K]):
    def __init__(self) -> None:
        self._backlogs: dict[frozenset[str], _Backlog[K]] = {}
        self._taken_from: dict[K, _Backlog[K]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._backlogs.values()))

    def heap_for(self, clusters: frozenset[str]) -> PodHeap[K]:
        if clusters not in self._backlogs:
            self._backlogs[clusters] = _Backlog()
        return self._backlogs[clusters]

    def note_return(self, key: K) -> bool:
        """Notes that a pod has to wait, and returns whether it came from a backlog."""
        source = self._taken_from.pop(key, None)
        if source is not None:
            source.served -= 1
        return source is not None

    def pop(self, busy: Collection[str]) -> list[QueuedPod[K]]:
        """Takes some pods from each backlog that has a cluster which is not `busy`."""
        taken: list[QueuedPod[K]] = []
        self._taken_from = {}
        for clusters, backlog in list(self._backlogs.items()):
            if not backlog:
                del self._backlogs[clusters]
            elif not clusters.issubset(busy):
                pods = backlog.pop(next_batch_size(backlog.served))
                self._taken_from |= dict.fromkeys((pod.key for pod in pods), backlog)
                backlog.served = len(pods)
                taken += pods
        return taken

    def heads(self) -> list[tuple[QueuedPod[K], frozenset[str]]]:
        """Returns the first pod of each backlog with its clusters, in order."""
        return sorted((head, clusters) for clusters, backlog in self._backlogs.items() if (head := backlog.peek()))

    def barrier(self, clusters: Collection[str]) -> QueuedPod[K] | None:
        """Returns the pod behind which each of the clusters has a backlog, so that later pods could only join one."""
        still_open = set(clusters)
        for head, closed in self.heads():
            still_open -= closed
            if not still_open:
                return head
        return None
