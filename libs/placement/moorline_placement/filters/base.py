"""What a filter or a score is given, and what a filter gives back."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from moorline_model.codec import encode
from moorline_model.nodes import Node
from moorline_model.pods import Pod
from moorline_model.reports import Shortage
from moorline_placement.asks import Ask
from moorline_placement.residents import Resident
from moorline_placement.state import ClusterState
from moorline_placement.table import Integers, Mask


class Question(NamedTuple):
    state: ClusterState
    ask: Ask
    newcomer: Resident

    @property
    def pod(self) -> Pod:
        return self.ask.pod

    def nodes_where(self, rule: str, inputs: object, test: Callable[[Node], bool]) -> Mask:
        """`test` for every node. It may depend only on the node and on `inputs`, since its answers are kept."""
        key: Hashable = rule, encode(inputs)
        return self.state.table.column(key, test, np.bool_)

    def per_node(self, residents: Iterable[Resident]) -> Integers:
        """How many of the pods are on each node."""
        table = self.state.table
        self.state.budget.check()
        rows = np.fromiter((table.rows[resident.node] for resident in residents), np.int64)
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
    curable: bool = True


Filter: TypeAlias = Callable[[Question], Iterator[Rejection]]


def rejection(nodes: Mask, code: str, what: str = "") -> Rejection:
    return Rejection(nodes, lambda blamed: [Shortage(code, int(blamed.sum()), what=what)])
