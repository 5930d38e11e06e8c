"""Chooses a pod's cluster from the clusters' answers: where it is placed, or else which one adds a node for it."""

import functools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, blocked

FALLBACKS = 3
"""The nodes that are sent with the chosen one, in case that is taken meanwhile."""


class NodeOffer(Protocol):
    @property
    def node(self) -> str: ...
    @property
    def score(self) -> float: ...
    @property
    def last_pod_added(self) -> float: ...


class ClusterOffer(Protocol):
    """The nodes of one cluster that a pod fits."""

    @property
    def nodes(self) -> Sequence[NodeOffer]: ...
    @property
    def tier(self) -> int: ...


class Target(NamedTuple):
    cluster: str
    nodes: tuple[str, ...]
    """The best first, and then the fallbacks."""


class _Choice(NamedTuple):
    """The lowest is the best."""

    negative_score: float
    last_pod_added: float
    cluster: str
    node: str


def preferred_clusters(offers: Mapping[str, ClusterOffer]) -> frozenset[str]:
    """Returns those of the clusters that the pod likes best. It goes to no other while one of these fits it."""
    best = min((offer.tier for offer in offers.values()), default=0)
    return frozenset(cluster for cluster, offer in offers.items() if offer.tier == best)


def claim_conflict(cluster: str, homes: Iterable[tuple[str, Container[str]]], nodes: int = 0) -> Unschedulable | None:
    """Rules the cluster out if a claim of the pod is allocated elsewhere. `homes` has each such claim's clusters."""
    for claim, clusters in homes:
        if cluster not in clusters:
            return blocked(ReasonCode.CLAIM_ELSEWHERE, claim, nodes)
    return None


def cluster_to_grow(ranks: Mapping[str, tuple[float, ...]]) -> str:
    """Returns the one cluster that is to add a node, from the rank of each one's best ExpansionOption."""
    return min(ranks, key=lambda cluster: (ranks[cluster], cluster))


class ClusterSelector:
    """Gives the pods of one scheduling cycle their clusters and nodes.

    A node gets one pod a cycle, since its offer says nothing of a second. Equal offers go round the clusters.
    """

    def __init__(self, capacity: Callable[[str], int]) -> None:
        """`capacity` returns how many more pods a cluster can be sent."""
        self._capacity = functools.cache(capacity)
        self._taken: set[tuple[str, str]] = set()
        self._load: Counter[str] = Counter()
        self._closed: set[str] = set()
        self._choices: dict[str, dict[str, list[_Choice]]] = {}
        """By signature and cluster, the best last."""

    def close(self, clusters: Iterable[str]) -> None:
        """Keeps later pods out of clusters that an earlier pod waits for."""
        self._closed.update(clusters)

    def select(self, signature: str, offers: Mapping[str, ClusterOffer], fallbacks: int = FALLBACKS) -> Target | None:
        """Returns the best free node, or None if the pod has to wait for a later cycle."""
        if signature not in self._choices:
            self._choices[signature] = {
                cluster: _choices(cluster, offers[cluster]) for cluster in preferred_clusters(offers)
            }
        heads = []
        for cluster, choices in self._choices[signature].items():
            while choices and (cluster, choices[-1].node) in self._taken:
                choices.pop()
            if choices and cluster not in self._closed and self._load[cluster] < self._capacity(cluster):
                heads.append((choices[-1].negative_score, self._load[cluster], choices[-1]))
        if not heads:
            return None
        _, _, best = min(heads)
        self._taken.add((best.cluster, best.node))
        self._load[best.cluster] += 1
        # The worst of the free nodes are the least likely to be another pod's first choice.
        choices = self._choices[signature][best.cluster]
        spares = choices[: min(fallbacks, len(choices) - 1)]
        return Target(best.cluster, (best.node, *(spare.node for spare in spares)))


def _choices(cluster: str, offer: ClusterOffer) -> list[_Choice]:
    choices = (_Choice(-node.score, node.last_pod_added, cluster, node.node) for node in offer.nodes)
    return sorted(choices, reverse=True)
