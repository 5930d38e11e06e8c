"""What a `plan` remembers about each shape of pod, so that an equal pod need not ask every cluster again.

Placing a pod changes one cluster. From the others it only takes addresses, so their offers can only get worse.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Mapping, Set
from typing import NamedTuple

from moorline_model.api.reports import PodReport
from moorline_model.reasons.verdicts import Verdict
from moorline_scheduling.cache.node_table import remember
from moorline_scheduling.framework.interface import Feasible


class _Offer(NamedTuple):
    """The lowest is the best. Files have no history, so ties go to the first cluster by name."""

    tier: int
    negative_score: float
    cluster: str


class Shape:
    """The clusters' answers to pods of one signature."""

    def __init__(self, clusters: Collection[str], placements: int = 0) -> None:
        self.placements = placements
        """How many of the plan's placements have been taken into account."""
        self.refusal: tuple[Mapping[str, Verdict], PodReport] | None = None
        """If the last pod got no node and nothing has changed since: the clusters closed to it, and its report."""
        self._unasked = set(clusters)
        self._offers: dict[str, _Offer] = {}
        """No cluster can do better than its offer here. One that has been asked and is missing has no room."""
        self._heap: list[_Offer] = []
        """Those offers, and withdrawn ones."""

    def forget(self, cluster: str) -> None:
        self._unasked.add(cluster)
        self._offers.pop(cluster, None)
        self.refusal = None

    def best_cluster(self, closed: Set[str], ask: Callable[[str], Feasible | Verdict]) -> str | None:
        """Returns the cluster with the best node. An earlier offer wins only if its cluster makes it again."""
        for name in self._unasked - closed:
            self._note(name, ask(name))
        self._unasked = {name for name in self._unasked if name in closed}
        while self._heap:
            best = heapq.heappop(self._heap)
            if self._offers.get(best.cluster) is not best:
                continue
            if best.cluster in closed:
                self.forget(best.cluster)
            elif self._note(best.cluster, ask(best.cluster)) == best:
                return best.cluster
        return None

    def _note(self, cluster: str, outcome: Feasible | Verdict) -> _Offer | None:
        if not isinstance(outcome, Feasible):
            self._offers.pop(cluster, None)
            return None
        offer = self._offers[cluster] = _Offer(outcome.tier, -outcome.fits[0].score, cluster)
        heapq.heappush(self._heap, offer)
        return offer


class PlanMemory:
    def __init__(self, clusters: Collection[str]) -> None:
        self._clusters = clusters
        self._shapes: OrderedDict[Hashable, Shape] = OrderedDict()
        self._placed_in: list[str] = []

    def of(self, signature: str) -> Shape:
        """Returns what still holds for pods with this signature."""
        shape = self._shapes.pop(signature, None) or Shape(self._clusters, len(self._placed_in))
        for cluster in self._placed_in[shape.placements :]:
            shape.forget(cluster)
        shape.placements = len(self._placed_in)
        remember(self._shapes, signature, shape)
        return shape

    def note_placed(self, cluster: str) -> None:
        self._placed_in.append(cluster)

    def note_freed(self) -> None:
        """Forgets everything, since the addresses that a pod gives up are open to all clusters."""
        self._shapes.clear()
