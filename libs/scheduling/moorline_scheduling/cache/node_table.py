"""A cluster's nodes as rows, with a NumPy column for each resource and for each rule's cached results."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from moorline_model import names
from moorline_model.k8s.nodes import Node, NodeSelector
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.resources import amount

T = TypeVar("T")
Mask: TypeAlias = NDArray[np.bool_]
Integers: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
_MAX_CACHED = 512


class NodeTable:
    """Gives each node name a row.

    A row can exist without a node, because a pod's event may come before its node's, or after the node is gone.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self.nodes: list[Node | None] = []
        self.rows: dict[str, int] = {}
        self.live: Mask = np.zeros(0, np.bool_)
        self.last_added: Floats = np.zeros(0)
        self._spare_rows: list[int] = []
        self._total: dict[str, Integers] = {}
        self._used: dict[str, Integers] = {}
        self.generation = 0
        """Goes up when a node or its devices change."""
        self.device_generation = 0
        """Goes up when a node or its devices change, and also when a device is taken or freed."""
        self.devices_freed_at: Integers = np.zeros(0, np.int64)
        """By row, the `device_generation` at which a device last may have become available."""
        self.devices_changed_at: Integers = np.zeros(0, np.int64)
        """By row, the `device_generation` at which a device was last taken, freed or changed."""
        self._changed_at: Integers = np.zeros(0, np.int64)
        """By row, the `generation` at which the node last changed."""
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
        """Adds or updates a node. Returns whether anything changed that affects scheduling."""
        row = self._ensure_row(node.name)
        old = self.nodes[row]
        self.nodes[row] = node
        if old and _scheduling_fields(old) == _scheduling_fields(node):
            return False
        self.live[row] = True
        for column in self._total.values():
            column[row] = 0
        for resource, quantity in node.allocatable.items():
            self._ensure_column(self._total, resource)[row] = amount(resource, quantity)
        self.invalidate(node.name)
        return True

    def remove(self, name: str) -> None:
        if (row := self.rows.get(name)) is not None:
            self.nodes[row] = None
            self.live[row] = False
            self.invalidate(name)
            self._recycle(name)

    def charge(self, name: str, requests: Mapping[str, int], sign: int) -> None:
        """Adds a pod's requests to what the node has in use if `sign` is +1, and subtracts them if it is -1."""
        row = self._ensure_row(name)
        for resource, number in requests.items():
            column = self._ensure_column(self._used, resource)
            column[row] = column.item(row) + sign * number
        if sign < 0:
            self._recycle(name)

    def invalidate(self, name: str | None) -> None:
        """Drops the rules' cached results for one node, or for all if the name is None."""
        self.generation += 1
        if name is None:
            self._changed_at[:] = self.generation
        elif name in self.rows:
            self._changed_at[self.rows[name]] = self.generation
        self.note_device_use(name, freed=True)

    def note_device_use(self, name: str | None, *, freed: bool) -> None:
        """Records that a device was taken or freed on one node, or on any if the name is None."""
        self.device_generation += 1
        rows = slice(None) if name is None else self.rows.get(name)
        if rows is not None:
            self.devices_changed_at[rows] = self.device_generation
            if freed:
                self.devices_freed_at[rows] = self.device_generation

    def free(self, resource: str, row: int) -> int:
        """Returns how much of a resource is left on one node."""
        total = self._total.get(resource)
        used = self._used.get(resource)
        return (0 if total is None else total.item(row)) - (0 if used is None else used.item(row))

    def total(self, resource: str) -> Integers:
        return self._total[resource] if resource in self._total else np.zeros(len(self), np.int64)

    def used(self, resource: str) -> Integers:
        return self._used[resource] if resource in self._used else np.zeros(len(self), np.int64)

    def resources(self) -> set[str]:
        return set(self._total)

    def ranks(self) -> Integers:
        """Returns each row's position in the order of node names."""
        if self._ranks is None:
            self._ranks = np.zeros(len(self), np.int64)
            self._ranks[[self.rows[name] for name in sorted(self.rows)]] = np.arange(len(self.rows))
        return self._ranks

    def column(self, key: Hashable, rule: Callable[[Node], object], dtype: type[np.generic]) -> NDArray[Any]:
        """Returns the result of `rule` for every node. It is cached under `key`, and redone only for changed nodes."""
        computed_at, values = self._columns.get(key) or (-1, np.zeros(len(self), dtype))
        if computed_at != self.generation:
            for row in np.flatnonzero((self._changed_at > computed_at) & self.live).tolist():
                self._budget.check()
                values[row] = rule(self.node(row))
        self._columns.pop(key, None)
        remember(self._columns, key, (self.generation, values))
        return values

    def derived(self, key: Hashable, make: Callable[[], NDArray[Any]]) -> NDArray[Any]:
        """Returns a cached column that `make` builds all at once. It is rebuilt when any node has changed."""
        found = self._columns.get(key)
        if found is None or found[0] != self.generation:
            found = self.generation, make()
            remember(self._columns, key, found)
        return found[1]

    def cell(self, key: Hashable, row: int, rule: Callable[[Node], T]) -> T:
        """Returns the cached result of `rule` for one node. It is for rules that are too costly to run on all nodes."""
        if (cells := self._cells.get(key)) is None:
            cells = {}
            remember(self._cells, key, cells)
        found = cells.get(row)
        if found is None or (found[0] != self.generation and found[0] < self._changed_at.item(row)):
            found = cells[row] = self.generation, rule(self.node(row))
        value: T = found[1]
        return value

    def domains(self, label: str) -> Integers:
        """Returns by row a small number for the node's value of the label, or 0 if the node lacks the label."""

        def number(node: Node) -> int:
            value = node.metadata.labels.get(label)
            return 0 if value is None else self._domains.setdefault(value, len(self._domains) + 1)

        return self.column(("domains", label), number, np.int64)

    def topology(self, key: str) -> Integers:
        """Returns the `domains` of a `topologyKey`. With the cluster as the key, all nodes are one domain."""
        return self.live.astype(np.int64) if key == names.CLUSTER_LABEL else self.domains(key)

    def mask_of(self, names: Iterable[str]) -> Mask:
        """Returns the nodes of these names, as far as they exist."""
        nodes = np.zeros(len(self), np.bool_)
        nodes[[self.rows[name] for name in names if name in self.rows]] = True
        return nodes & self.live

    def labelled(self, labels: Mapping[str, str]) -> Mask:
        """Returns the nodes that have all of these labels."""
        nodes = self.live.copy()
        for label, value in labels.items():
            nodes &= self.domains(label) == self._domains.get(value, -1)
        return nodes

    def rows_matching(self, selector: NodeSelector) -> list[int]:
        """Returns the rows of the nodes that match. It is quick for a selector that names a few label values."""
        rows: set[int] = set()
        for term in selector.node_selector_terms:
            listing = next((one for one in term.match_expressions if one.operator == "In"), None)
            candidates = self.rows_labelled(listing.key, listing.values) if listing else self.live.nonzero()[0].tolist()
            rows.update(row for row in candidates if term.matches(self.node(row)))
        return sorted(rows)

    def rows_labelled(self, label: str, values: Iterable[str]) -> list[int]:
        """Returns the rows of the nodes whose label has one of the values."""
        domains = self.domains(label)
        wanted = [domains == self._domains[value] for value in values if value in self._domains]
        return [row for mask in wanted for row in np.flatnonzero(mask & self.live).tolist()]

    def _ensure_column(self, columns: dict[str, Integers], resource: str) -> Integers:
        if resource not in columns:
            columns[resource] = np.zeros(len(self), np.int64)
        return columns[resource]

    def _ensure_row(self, name: str) -> int:
        if name not in self.rows:
            if not self._spare_rows:
                self._grow(max(8, len(self) // 4))
            self.rows[name] = self._spare_rows.pop()
            self._ranks = None
        return self.rows[name]

    def _recycle(self, name: str) -> None:
        """Frees the row for reuse if it has neither a node nor pods."""
        row = self.rows[name]
        if not self.live[row] and not self.used("pods")[row]:
            self.last_added[row] = 0
            self._spare_rows.append(self.rows.pop(name))

    def _grow(self, more: int) -> None:
        self._spare_rows = list(reversed(range(len(self), len(self) + more)))
        self.nodes += [None] * more
        self.live = np.pad(self.live, (0, more))
        self.last_added = np.pad(self.last_added, (0, more))
        self._changed_at = np.pad(self._changed_at, (0, more))
        self.devices_freed_at = np.pad(self.devices_freed_at, (0, more))
        self.devices_changed_at = np.pad(self.devices_changed_at, (0, more))
        self.generation += 1
        for columns in (self._total, self._used):
            columns.update({resource: np.pad(column, (0, more)) for resource, column in columns.items()})
        self._columns.clear()
        self._domains.clear()


def _scheduling_fields(node: Node) -> object:
    """Returns all the fields of a node that a rule may read."""
    location = node.metadata.annotations.get(names.GEO_LOCATION)
    return node.metadata.labels, location, node.spec, node.allocatable, node.has_kubelet, node.status.declared_features


def remember(cache: OrderedDict[Hashable, T], key: Hashable, value: T, most: int = _MAX_CACHED) -> None:
    """Stores the value, and evicts the oldest entry if the cache then has more than `most`."""
    cache[key] = value
    if len(cache) > most:
        cache.popitem(last=False)
