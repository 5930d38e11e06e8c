"""Counts by node the placed pods that a selector matches, and those whose affinity terms may be about a given pod.

Both answers cost what they find, and not what the cluster holds.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from moorline_model.k8s.meta import LabelRequirement, LabelSelector
from moorline_model.k8s.pods import PodAffinityTerm
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.node_table import Integers, NodeTable
from moorline_scheduling.cache.pods import PodIndex, PodInfo

T = TypeVar("T", bound=Hashable)
_FEW = 16
"""Up to this many pods or nodes are counted afresh each time."""
_MOST_KEPT = 256
_LARGEST_KEPT = 64
"""The requirements and values of a query whose counts are kept. Every change to a pod may have to check them all."""


class PodQuery(NamedTuple):
    """Matches the pods that meet all of the requirements."""

    requirements: frozenset[LabelRequirement]
    namespaces: frozenset[str] | None
    """None stands for all."""
    with_leaving: bool = True

    @staticmethod
    def all_of(queries: Sequence["PodQuery"]) -> "PodQuery":
        limits = [query.namespaces for query in queries if query.namespaces is not None]
        requirements = frozenset.union(*(query.requirements for query in queries))
        return PodQuery(requirements, frozenset.intersection(*limits) if limits else None)

    def matches(self, pod: PodInfo) -> bool:
        if (pod.leaving and not self.with_leaving) or not (self.namespaces is None or pod.namespace in self.namespaces):
            return False
        return all(requirement.matches(pod.labels) for requirement in self.requirements)

    @property
    def listings(self) -> list[LabelRequirement]:
        """The requirements that list a label's values. Any one of them leads to every pod that matches."""
        return [requirement for requirement in self.requirements if requirement.operator == "In"]


def requirements_of(
    selector: LabelSelector, labels: Mapping[str, str], same: Iterable[str], different: Iterable[str] = ()
) -> frozenset[LabelRequirement]:
    """Returns a selector with its `matchLabelKeys` and `mismatchLabelKeys`, whose values are taken from `labels`."""
    equal = (*selector.match_labels.items(), *((key, labels[key]) for key in same if key in labels))
    return frozenset(
        (
            *selector.match_expressions,
            *(LabelRequirement(key, "In", (value,)) for key, value in equal),
            *(LabelRequirement(key, "NotIn", (labels[key],)) for key in different if key in labels),
        )
    )


class Term(NamedTuple):
    """An affinity or anti-affinity term, with what it takes from the pod that has it."""

    query: PodQuery
    """Without `namespace_selector`, it is the whole term. With one, it is for all namespaces."""
    namespace_selector: frozenset[LabelRequirement] | None
    listed_namespaces: tuple[str, ...]
    topology_key: str
    weight: int | None
    """Negative for anti-affinity, and None for a required term."""

    @staticmethod
    def of(term: PodAffinityTerm, owner: PodInfo, weight: int | None = None) -> "Term":
        query = PodQuery(frozenset(), frozenset())
        if term.label_selector is not None:
            wanted = requirements_of(term.label_selector, owner.labels, term.match_label_keys, term.mismatch_label_keys)
            listed = frozenset(term.namespaces or [owner.namespace])
            query = PodQuery(wanted, listed if term.namespace_selector is None else None)
        selector = term.label_selector and term.namespace_selector
        namespace_selector = None if selector is None else requirements_of(selector, {}, ())
        return Term(query, namespace_selector, term.namespaces, term.topology_key, weight)


def terms_against_others(pod: PodInfo) -> Iterator[Term]:
    """Yields the terms that also bear on later pods: the required ones of anti-affinity, and all preferred ones."""
    for term in pod.affinity.pod_anti_affinity.required:
        yield Term.of(term, pod)
    for sign, side in ((1, pod.affinity.pod_affinity), (-1, pod.affinity.pod_anti_affinity)):
        for preferred in side.preferred:
            yield Term.of(preferred.pod_affinity_term, pod, sign * preferred.weight)


class NodeCounts:
    """How many of some pods each node has."""

    __slots__ = ("_by_row", "_column")

    def __init__(self) -> None:
        self._by_row: dict[int, int] = {}
        self._column: Integers | None = None

    def __bool__(self) -> bool:
        return bool(self._by_row)

    def count(self, row: int, change: int) -> None:
        if total := self._by_row.pop(row, 0) + change:
            self._by_row[row] = total
        if self._column is not None and row < len(self._column):
            self._column[row] = total

    def on(self, table: NodeTable) -> Integers:
        """Returns the counts by row. Pods whose node is gone do not count."""
        column = self._column
        if column is None or len(column) != len(table):
            column = np.zeros(len(table), np.int64)
            column[list(self._by_row)] = list(self._by_row.values())
            self._column = column if len(self._by_row) > _FEW else None
        return column * table.live


class _QueryIndex(Generic[T]):
    """Finds the items whose query may match a pod, by one label that the query asks for."""

    def __init__(self) -> None:
        self._buckets: dict[Hashable, set[T]] = {}
        self._filed: dict[T, set[Hashable]] = {}

    def add(self, item: T, query: PodQuery) -> None:
        """Files the item under the label that the fewest others are filed under."""
        namespace = next(iter(query.namespaces)) if query.namespaces and len(query.namespaces) == 1 else None
        choices: list[set[Hashable]] = [
            {(namespace, (listing.key, value)) for value in listing.values} for listing in query.listings
        ]
        self._filed[item] = min(choices, key=self._crowd, default={(namespace, None)})
        for key in self._filed[item]:
            self._buckets.setdefault(key, set()).add(item)

    def remove(self, item: T) -> None:
        for key in self._filed.pop(item):
            self._buckets[key].remove(item)
            if not self._buckets[key]:
                del self._buckets[key]

    def about(self, pod: PodInfo) -> Iterator[T]:
        for namespace in (pod.namespace, None):
            for label in (None, *pod.labels.items()):
                yield from self._buckets.get((namespace, label), ())

    def _crowd(self, keys: set[Hashable]) -> int:
        return sum(len(self._buckets.get(key, ())) for key in keys)


class PodCounts:
    def __init__(self, table: NodeTable, pods: PodIndex, budget: Budget) -> None:
        self._table = table
        self._pods = pods
        self._budget = budget
        self.volume_claims = NodeCounts()
        """Counts each pod once for each of its PersistentVolumeClaims."""
        self._matching: OrderedDict[PodQuery, NodeCounts] = OrderedDict()
        """The latest queries that had many pods to look at. Their counts are kept up to date."""
        self._queries: _QueryIndex[PodQuery] = _QueryIndex()
        self._owners: dict[Term, NodeCounts] = {}
        """For each term, the pods that have it."""
        self._terms: _QueryIndex[Term] = _QueryIndex()

    @property
    def has_terms(self) -> bool:
        return bool(self._owners)

    def count(self, pod: PodInfo, sign: int) -> None:
        """Counts a pod in (+1) or out (-1). Its node has to have a row."""
        row = self._table.rows[pod.node]
        if self._matching:
            for query in self._queries.about(pod):
                if query.matches(pod):
                    self._matching[query].count(row, sign)
        if pod.volume_claims:
            self.volume_claims.count(row, sign * len(pod.volume_claims))
        if pod.has_pod_terms:
            for term in terms_against_others(pod):
                self._count_owner(term, row, sign)

    def matching(self, query: PodQuery) -> Integers:
        """Returns by row how many placed pods match."""
        if query in self._matching:
            self._matching.move_to_end(query)
            return self._matching[query].on(self._table)
        groups = self._candidates(query)
        counts = NodeCounts()
        for group in groups:
            for pod in group.values():
                self._budget.check()
                if query.matches(pod):
                    counts.count(self._table.rows[pod.node], +1)
        if _size(groups) > _FEW and sum(1 + len(one.values) for one in query.requirements) <= _LARGEST_KEPT:
            self._keep(query, counts)
        return counts.on(self._table)

    def terms_about(self, pod: PodInfo) -> list[tuple[Term, NodeCounts]]:
        """Returns the placed pods' terms whose query matches the pod, each with the pods that have it."""
        return [(term, self._owners[term]) for term in self._terms.about(pod) if term.query.matches(pod)]

    def _candidates(self, query: PodQuery) -> list[Mapping[str, PodInfo]]:
        """Returns the fewest pods, in groups by UID, among which all that match are sure to be."""
        pods = self._pods
        choices = [[pods.labelled(one.key, value) for value in set(one.values)] for one in query.listings]
        choices.append([pods.by_uid] if query.namespaces is None else list(map(pods.in_namespace, query.namespaces)))
        return min(choices, key=_size)

    def _keep(self, query: PodQuery, counts: NodeCounts) -> None:
        self._matching[query] = counts
        self._queries.add(query, query)
        if len(self._matching) > _MOST_KEPT:
            self._queries.remove(self._matching.popitem(last=False)[0])

    def _count_owner(self, term: Term, row: int, sign: int) -> None:
        owners = self._owners.get(term)
        if owners is None:
            owners = self._owners[term] = NodeCounts()
            self._terms.add(term, term.query)
        owners.count(row, sign)
        if not owners:
            del self._owners[term]
            self._terms.remove(term)


def _size(groups: Iterable[Mapping[str, PodInfo]]) -> int:
    return sum(map(len, groups))
