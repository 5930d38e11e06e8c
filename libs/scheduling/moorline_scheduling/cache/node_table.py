"""A cluster's nodes as rows, with a NumPy column for each resource and for each rule's remembered answers."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorline_model import names
from moorline_model.k8s.nodes import Node
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.resources import amount

T = TypeVar("T")
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
_MOST_REMEMBERED = 512


class NodeTable:
    """A row can exist without a node, since a pod's event may come before its node's or after it is gone."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.nodes: list[Node | None] = []
        self.rows: dict[str, int] = {}
        self.live: Mask = np.zeros(0, np.bool_)
        self.last_added: Floats = np.zeros(0)
        self._spare: list[int] = []
        self._total: dict[str, Integers] = {}
        self._used: dict[str, Integers] = {}
        self.generation = 0
        """Goes up when a node or its devices change."""
        self.device_generation = 0
        """Goes up then too, and when a device is taken or freed. The next two hold its values."""
        self.devices_freed_at: Integers = np.zeros(0, np.int64)
        self.devices_changed_at: Integers = np.zeros(0, np.int64)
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

    def get(self, name: str) -> Node | None:
        return self.nodes[self.rows[name]] if name in self.rows else None

    def put(self, node: Node) -> bool:
        """Says whether anything changed that bears on placement."""
        row = self._row(node.name)
        old, self.nodes[row] = self.nodes[row], node
        if old and _bearing(old) == _bearing(node):
            return False
        self.live[row] = True
        for column in self._total.values():
            column[row] = 0
        for resource, quantity in node.allocatable.items():
            self._own(self._total, resource)[row] = amount(resource, quantity)
        self.invalidate(node.name)
        return True

    def remove(self, name: str) -> None:
        if (row := self.rows.get(name)) is not None:
            self.nodes[row], self.live[row] = None, False
            self.invalidate(name)
            self._recycle(name)

    def charge(self, name: str, requests: Mapping[str, int], sign: int) -> None:
        row = self._row(name)
        for resource, number in requests.items():
            column = self._own(self._used, resource)
            column[row] = column.item(row) + sign * number
        if sign < 0:
            self._recycle(name)

    def invalidate(self, name: str | None) -> None:
        """Forgets what rules have said about one node, or about all."""
        self.generation += 1
        if name is None:
            self._changed[:] = self.generation
        elif name in self.rows:
            self._changed[self.rows[name]] = self.generation
        self.note_device_use(name, freed=True)

    def note_device_use(self, name: str | None, *, freed: bool) -> None:
        """A device of one node, or of several, was taken or freed."""
        self.device_generation += 1
        if (rows := slice(None) if name is None else self.rows.get(name)) is not None:
            self.devices_changed_at[rows] = self.device_generation
            if freed:
                self.devices_freed_at[rows] = self.device_generation

    def free(self, resource: str, row: int) -> int:
        """Returns how much of a resource is left on one node."""
        total, used = self._total.get(resource), self._used.get(resource)
        return (0 if total is None else total.item(row)) - (0 if used is None else used.item(row))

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
        seen, values = self._columns.get(key) or (-1, np.zeros(len(self), dtype))
        if seen != self.generation:
            for row in np.flatnonzero((self._changed > seen) & self.live).tolist():
                self._budget.check()
                values[row] = rule(self.node(row))
        self._columns.pop(key, None)
        remember(self._columns, key, (self.generation, values))
        return values

    def derived(self, key: Hashable, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """A column that is made all at once, and again when any node has changed."""
        found = self._columns.get(key)
        if found is None or found[0] != self.generation:
            remember(self._columns, key, found := (self.generation, make()))
        return found[1]

    def cell(self, key: Hashable, row: int, rule: Callable[[Node], T]) -> T:
        """Like `column`, for a rule too dear to ask of nodes that are never reached."""
        if (cells := self._cells.get(key)) is None:
            remember(self._cells, key, cells := {})
        found = cells.get(row)
        if found is None or (found[0] != self.generation and found[0] < self._changed.item(row)):
            found = cells[row] = self.generation, rule(self.node(row))
        value: T = found[1]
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
        self._changed, self.devices_freed_at, self.devices_changed_at = (
            np.pad(c, (0, more)) for c in (self._changed, self.devices_freed_at, self.devices_changed_at)
        )
        self.generation += 1
        for columns in (self._total, self._used):
            columns.update({resource: np.pad(column, (0, more)) for resource, column in columns.items()})
        self._columns.clear()
        self._domains.clear()


def _bearing(node: Node) -> object:
    """All of a node that a rule may read."""
    location = node.metadata.annotations.get(names.GEO_LOCATION)
    return node.metadata.labels, location, node.spec, node.allocatable


def remember(memory: OrderedDict[Hashable, T], key: Hashable, value: T, most: int = _MOST_REMEMBERED) -> None:
    memory[key] = value
    if len(memory) > most:
        memory.popitem(last=False)
