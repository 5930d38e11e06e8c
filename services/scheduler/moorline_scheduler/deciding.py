"""Gives the pods of one round their nodes, from the clusters' answers. Pure."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from moorline_common.messages import Answer, Candidates
from moorline_model.shortages import Invalid, NoFit, blocked, combine

FALLBACKS = 3


class Target(NamedTuple):
    cluster: str
    nodes: tuple[str, ...]


class _Option(NamedTuple):
    demerit: float
    last_pod_added: float
    cluster: str
    node: str


def fits(answers: Mapping[str, Answer]) -> bool:
    return any(isinstance(answer, Candidates) for answer in answers.values())


def verdict(answers: Mapping[str, Answer], clusters: Iterable[str]) -> NoFit | Invalid:
    """For a shape that fits nowhere. A cluster with no answer is named as silent."""
    each = (answers.get(cluster) or blocked("cluster-silent", cluster) for cluster in sorted({*clusters, *answers}))
    return combine(answer for answer in each if not isinstance(answer, Candidates))


class Round:
    """A node gets one pod a round, since its answer says nothing of a second. Equal offers go round the clusters."""

    def __init__(self, room: Callable[[str], int]) -> None:
        """`room` is how many more commits a cluster can be sent."""
        self._room = functools.cache(room)
        self._taken: set[tuple[str, str]] = set()
        self._load: dict[str, int] = defaultdict(int)
        self._options: dict[str, dict[str, list[_Option]]] = {}
        """By shape and cluster, the best last."""

    def target(self, shape: str, answers: Mapping[str, Answer], *, hurried: bool = False) -> Target | None:
        """None if the pod has to wait for the next round. A hurried one passes over a cluster that is busy."""
        if shape not in self._options:
            offers = {cluster: answer for cluster, answer in answers.items() if isinstance(answer, Candidates)}
            tier = min(answer.tier for answer in offers.values())
            self._options[shape] = {
                cluster: sorted(
                    (_Option(-n.score, n.last_pod_added, cluster, n.node) for n in answer.nodes), reverse=True
                )
                for cluster, answer in offers.items()
                if answer.tier == tier
            }
        heads = []
        for cluster, options in self._options[shape].items():
            while options and (cluster, options[-1].node) in self._taken:
                options.pop()
            if options and not (hurried and self._load[cluster] >= self._room(cluster)):
                heads.append((options[-1].demerit, self._load[cluster], options[-1]))
        best = min(heads)[2] if heads else None
        if best is None or self._load[best.cluster] >= self._room(best.cluster):
            return None
        self._taken.add((best.cluster, best.node))
        self._load[best.cluster] += 1
        # The worst of the free nodes are the least likely to be another pod's first choice.
        spare = () if hurried else self._options[shape][best.cluster][:-1][:FALLBACKS]
        return Target(best.cluster, (best.node, *(option.node for option in spare)))
