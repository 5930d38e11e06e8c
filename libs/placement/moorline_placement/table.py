"""A cluster's nodes as rows, with a NumPy column for each resource and for each rule's remembered answers."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorline_model.nodes import Node
from moorline_placement.requests import amount

T = TypeVar("T")
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
_MOST_REMEMBERED = 512


class NodeTable:
    """A row can exist without a node, since a pod's event may come before its node's or after it is gone."""

    def __init__(self) -> None:
        self.nodes: list[Node | None] = []
        self.rows: dict[str, int] = {}
        self.live: Mask = np.zeros(0, np.bool_)
        self.last_added: Floats = np.zeros(0)
        self._spare: list[int] = []
        self._total: dict[str, Integers] = {}
        self._used: dict[str, Integers] = {}
        self._clock = 0
        self._changed: Integers = np.zeros(0, np.int64)
        self._ranks: Integers | None = None
        self._columns: OrderedDict[Hashable, tuple[int, NDArray[Any]]] = OrderedDict()
        self._cells: OrderedDict[Hashable, dict[int, tuple[int, Any]]] = OrderedDict()
        self._domains: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self.nodes)

    def __iter__(self) -> Iterator[Node]:
        return (node for node in self.nodes if node)

    def node(self, row: int) -> Node:
        node = self.nodes[row]
        assert node is not None
        return node

    def put(self, node: Node) -> bool:
        """Says whether anything changed that bears on placement."""
        row = self._row(node.name)
        old, self.nodes[row] = self.nodes[row], node
        if old and (old.metadata.labels, old.spec, old.allocatable) == (
            node.metadata.labels,
            node.spec,
            node.allocatable,
        ):
            return False
        self.live[row] = True
        for column in self._total.values():
            column[row] = 0
        for resource, quantity in node.allocatable.items():
            self._own(self._total, resource)[row] = amount(resource, quantity)
        self.touch(node.name)
        return True

    def remove(self, name: str) -> None:
        if (row := self.rows.get(name)) is not None:
            self.nodes[row], self.live[row] = None, False
            self._recycle(name)

    def charge(self, name: str, requests: Mapping[str, int], sign: int) -> None:
        row = self._row(name)
        for resource, number in requests.items():
            self._own(self._used, resource)[row] += sign * number
        self._recycle(name)

    def touch(self, name: str | None) -> None:
        """Forgets what rules have said about one node, or about all."""
        self._clock += 1
        if name is None:
            self._changed[:] = self._clock
        elif name in self.rows:
            self._changed[self.rows[name]] = self._clock

    def total(self, resource: str) -> Integers:
        return self._total[resource] if resource in self._total else np.zeros(len(self), np.int64)

    def used(self, resource: str) -> Integers:
        return self._used[resource] if resource in self._used else np.zeros(len(self), np.int64)

    def resources(self) -> set[str]:
        return set(self._total)

    def ranks(self) -> Integers:
        """Each row's place in the order of names."""
        if self._ranks is None:
            self._ranks = np.zeros(len(self), np.int64)
            self._ranks[[self.rows[name] for name in sorted(self.rows)]] = np.arange(len(self.rows))
        return self._ranks

    def column(self, key: Hashable, rule: Callable[[Node], object], dtype: type[np.generic]) -> NDArray[Any]:
        """`rule` for every node. Callers that give equal keys share it, and only changed nodes are asked again."""
        seen, values = self._columns.pop(key, None) or (-1, np.zeros(len(self), dtype))
        if seen != self._clock:
            for row in np.flatnonzero((self._changed > seen) & self.live).tolist():
                values[row] = rule(self.node(row))
        _remember(self._columns, key, (self._clock, values))
        return values

    def cell(self, key: Hashable, row: int, rule: Callable[[Node], T]) -> T:
        """Like `column`, for a rule too dear to ask of nodes that are never reached."""
        cells = self._cells.pop(key, None) or {}
        _remember(self._cells, key, cells)
        if row not in cells or cells[row][0] < self._changed[row]:
            cells[row] = self._clock, rule(self.node(row))
        value: T = cells[row][1]
        return value

    def domains(self, label: str) -> Integers:
        """A small number for each value of the label, and 0 for a node that lacks it."""

        def number(node: Node) -> int:
            value = node.metadata.labels.get(label)
            return 0 if value is None else self._domains.setdefault(value, len(self._domains) + 1)

        return self.column(("domains", label), number, np.int64)

    def _own(self, columns: dict[str, Integers], resource: str) -> Integers:
        if resource not in columns:
            columns[resource] = np.zeros(len(self), np.int64)
        return columns[resource]

    def _row(self, name: str) -> int:
        if name not in self.rows:
            if not self._spare:
                self._grow(max(8, len(self) // 4))
            self.rows[name], self._ranks = self._spare.pop(), None
        return self.rows[name]

    def _recycle(self, name: str) -> None:
        row = self.rows[name]
        if not self.live[row] and not self.used("pods")[row]:
            self.last_added[row] = 0
            self._spare.append(self.rows.pop(name))

    def _grow(self, more: int) -> None:
        self._spare = list(reversed(range(len(self), len(self) + more)))
        self.nodes += [None] * more
        self.live = np.pad(self.live, (0, more))
        self.last_added = np.pad(self.last_added, (0, more))
        self._changed = np.pad(self._changed, (0, more))
        for columns in (self._total, self._used):
            columns.update({resource: np.pad(column, (0, more)) for resource, column in columns.items()})
        self._columns.clear()
        self._domains.clear()


def _remember(memory: OrderedDict[Hashable, T], key: Hashable, value: T) -> None:
    memory[key] = value
    if len(memory) > _MOST_REMEMBERED:
        memory.popitem(last=False)
