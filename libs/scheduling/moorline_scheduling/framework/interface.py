"""What a filter or a score is given, and what a filter gives back."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from moorline_model.api.reports import Shortage
from moorline_model.codec import encode
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_scheduling.cache.node_table import Integers, Mask
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.resolved_pod import ResolvedPod


class CycleState(NamedTuple):
    state: ClusterState
    resolved: ResolvedPod
    pod_info: PodInfo

    @property
    def pod(self) -> Pod:
        return self.resolved.pod

    def nodes_where(self, rule: str, inputs: object, test: Callable[[Node], bool]) -> Mask:
        """`test` for every node. It may depend only on the node and on `inputs`, since its answers are kept."""
        key: Hashable = rule, encode(inputs)
        return self.state.table.column(key, test, np.bool_)

    def per_node(self, pods: Iterable[PodInfo]) -> Integers:
        """How many of the pods are on each node."""
        table = self.state.table
        self.state.budget.check()
        rows = np.fromiter((table.rows[pod_info.node] for pod_info in pods), np.int64)
        return np.bincount(rows, minlength=len(table)) * table.live

    def per_domain(self, label: str, counts: Integers) -> Integers:
        """For each node, the sum of `counts` over the nodes with its value of the label; 0 if it lacks the label."""
        domains = self.state.table.domains(label)
        sums: Integers = np.bincount(domains, weights=counts).astype(np.int64)[domains] * (domains > 0)
        return sums


class Rejection(NamedTuple):
    nodes: Mask
    explain: Callable[[Mask], Iterable[Shortage]]
    """Called only if no node fits, with the nodes that are put down to this rejection."""
    resolvable: bool = True


Filter: TypeAlias = Callable[[CycleState], Iterator[Rejection]]


def rejection(nodes: Mask, code: str, what: str = "") -> Rejection:
    return Rejection(nodes, lambda blamed: [Shortage(code, int(blamed.sum()), what=what)])
