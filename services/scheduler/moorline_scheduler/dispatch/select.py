"""Gives the pods of one round their nodes, from the clusters' answers. Pure."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from moorline_common.messages import Answer, Candidates
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.verdicts import Invalid, Unschedulable, blocked, combine

FALLBACKS = 3


class Target(NamedTuple):
    cluster: str
    nodes: tuple[str, ...]
    fixed: tuple[FixedUse, ...] = ()


class _Option(NamedTuple):
    demerit: float
    last_pod_added: float
    cluster: str
    node: str


def fits(answers: Mapping[str, Answer]) -> bool:
    return any(isinstance(answer, Candidates) for answer in answers.values())


def best_clusters(answers: Mapping[str, Answer]) -> frozenset[str]:
    """Of the clusters that a shape fits, those that it likes best."""
    tiers = {cluster: answer.tier for cluster, answer in answers.items() if isinstance(answer, Candidates)}
    return frozenset(cluster for cluster, tier in tiers.items() if tier == min(tiers.values()))


def fixed_in(answers: Mapping[str, Answer]) -> set[str]:
    """The addresses and MACs that a shape asks for by number."""
    return {use.value for answer in answers.values() if isinstance(answer, Candidates) for use in answer.fixed}


def verdict(answers: Mapping[str, Answer], clusters: Iterable[str]) -> Unschedulable | Invalid:
    """For a shape that fits nowhere. A cluster with no answer is named as silent."""
    each = (answers.get(cluster) or blocked("cluster-silent", cluster) for cluster in sorted({*clusters, *answers}))
    return combine(answer for answer in each if not isinstance(answer, Candidates))


class ClusterSelector:
    """A node gets one pod a round, since its answer says nothing of a second. Equal offers go round the clusters."""

    def __init__(self, room: Callable[[str], int]) -> None:
        """`room` is how many more commits a cluster can be sent."""
        self._room = functools.cache(room)
        self._taken: set[tuple[str, str]] = set()
        self._load: dict[str, int] = defaultdict(int)
        self._options: dict[str, dict[str, list[_Option]]] = {}
        """By shape and cluster, the best last."""

        self._closed: set[str] = set()

    def close(self, clusters: Iterable[str]) -> None:
        """An earlier pod waits for these clusters, so no later one may take their room."""
        self._closed.update(clusters)

    def target(self, shape: str, answers: Mapping[str, Answer], *, hurried: bool = False) -> Target | None:
        """None if the pod has to wait for a later round. A cluster that is busy is passed over."""
        if shape not in self._options:
            offers = {cluster: answer for cluster, answer in answers.items() if isinstance(answer, Candidates)}
            liked = best_clusters(answers)
            self._options[shape] = {
                cluster: sorted(
                    (_Option(-n.score, n.last_pod_added, cluster, n.node) for n in answer.nodes), reverse=True
                )
                for cluster, answer in offers.items()
                if cluster in liked
            }
        heads = []
        for cluster, options in self._options[shape].items():
            while options and (cluster, options[-1].node) in self._taken:
                options.pop()
            if options and cluster not in self._closed and self._load[cluster] < self._room(cluster):
                heads.append((options[-1].demerit, self._load[cluster], options[-1]))
        if not heads:
            return None
        best = min(heads)[2]
        self._taken.add((best.cluster, best.node))
        self._load[best.cluster] += 1
        # The worst of the free nodes are the least likely to be another pod's first choice.
        spare = () if hurried else self._options[shape][best.cluster][:-1][:FALLBACKS]
        offer = answers[best.cluster]
        assert isinstance(offer, Candidates)
        return Target(best.cluster, (best.node, *(option.node for option in spare)), offer.fixed)
