"""Gives the pods of one round their nodes, from the clusters' answers. Pure."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from moorline_common.messages import Answer, Candidates
from moorline_model.shortages import Invalid, NoFit, blocked, combine

FALLBACKS = 3


class Target(NamedTuple):
    cluster: str
    nodes: tuple[str, ...]


class _Option(NamedTuple):
    tier: int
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

    def __init__(self) -> None:
        self._taken: set[tuple[str, str]] = set()
        self._load: Counter[str] = Counter()
        self._options: dict[str, list[_Option]] = {}

    def target(self, shape: str, answers: Mapping[str, Answer]) -> Target | None:
        """None if the shape's candidates are used up, and it has to wait for the next round."""
        if shape not in self._options:
            options = sorted(
                _Option(answer.tier, -each.score, each.last_pod_added, cluster, each.node)
                for cluster, answer in answers.items()
                if isinstance(answer, Candidates)
                for each in answer.nodes
            )
            self._options[shape] = [option for option in options if option.tier == options[0].tier]
        options = self._options[shape]
        free = [option for option in options if (option.cluster, option.node) not in self._taken]
        if not free:
            return None
        best = min(free, key=lambda option: (option.demerit, self._load[option.cluster]))
        self._taken.add((best.cluster, best.node))
        self._load[best.cluster] += 1
        # The worst of the free nodes are the least likely to be another pod's first choice.
        spare = [option.node for option in (*reversed(free), *options) if option.cluster == best.cluster]
        return Target(best.cluster, tuple(dict.fromkeys((best.node, *spare)))[: 1 + FALLBACKS])
