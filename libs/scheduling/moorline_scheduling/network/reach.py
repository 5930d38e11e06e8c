"""Groups the nodes by the Subnets that they reach, so that a pod's addresses are sought once for each group."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from moorline_model.network.subnets import Subnet
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.node_table import Integers, Mask
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.network.address_choice import AddressChoice, pick_among
from moorline_scheduling.network.needs import AddressNeed, AddressSource


class Reach:
    """For some needs, the sources that each node reaches. It holds while the table's `generation` is the same."""

    def __init__(self, state: ClusterState, needs: Sequence[AddressNeed]) -> None:
        self.generation = state.table.generation
        self.needs = needs
        self._spaces = list({need.network: need.space for need in needs}.values())
        subnets: dict[Hashable, Subnet] = {}
        self._positions: dict[Hashable, list[tuple[int, int]]] = {}
        """For each way to limit a Subnet's nodes, the indexes of the needs and of their sources that have it."""
        for need_index, need in enumerate(needs):
            for source_index, source in enumerate(need.sources):
                limit = _limit_of(source.subnet)
                if limit and source.subnet:
                    subnets[limit] = source.subnet
                self._positions.setdefault(limit, []).append((need_index, source_index))
        everywhere = (None,) if None in self._positions else ()
        reached: dict[int, list[Hashable]] = {}
        for limit, subnet in subnets.items():
            state.budget.check()
            for row in _rows_reaching(state, subnet):
                reached.setdefault(row, [*everywhere]).append(limit)
        numbers: dict[tuple[Hashable, ...], int] = {everywhere: 0}
        self._group_of: Integers = np.zeros(len(state.table), np.int64)
        self._group_of[list(reached)] = [numbers.setdefault(tuple(limits), len(numbers)) for limits in reached.values()]
        self._groups = list(numbers)
        self._is_short: Mask = np.zeros(len(numbers), np.bool_)
        self._short_as_of: object = None

    def pick(self, row: int) -> tuple[AddressChoice, ...] | Shortage:
        """Returns the addresses that the pod gets on one node."""
        group = self._group_of.item(row)
        sources: list[list[AddressSource]] = [[] for _ in self.needs]
        for need, source in sorted(pair for limit in self._groups[group] for pair in self._positions[limit]):
            sources[need].append(self.needs[need].sources[source])
        outcome = pick_among(self.needs, sources)
        self._short_groups()[group] = isinstance(outcome, Shortage)
        return outcome

    def is_short(self, row: int) -> bool:
        """Returns whether one node lacks the addresses."""
        return self._short_groups().item(self._group_of.item(row)) or isinstance(self.pick(row), Shortage)

    def known_short(self) -> Mask:
        """Returns the nodes that have been found to lack the addresses, if none has become available since."""
        return self._short_groups()[self._group_of]

    def shortages(self, nodes: Mask) -> Iterator[tuple[Mask, Shortage]]:
        """Yields each shortage that some of the nodes have, with those nodes."""
        rows = np.flatnonzero(nodes)
        groups, first = np.unique(self._group_of[rows], return_index=True)
        found: dict[Shortage, list[int]] = {}
        for group, row in zip(groups.tolist(), rows[first].tolist(), strict=True):
            if isinstance(outcome := self.pick(row), Shortage):
                found.setdefault(outcome, []).append(group)
        for shortage, short in found.items():
            yield np.isin(self._group_of, short), shortage

    def _short_groups(self) -> Mask:
        as_of = [space.availability for space in self._spaces]
        if as_of != self._short_as_of:
            self._short_as_of = as_of
            self._is_short[:] = False
        return self._is_short


def _limit_of(subnet: Subnet | None) -> Hashable:
    """Returns a key that is equal for Subnets that name the same nodes, or None if all nodes reach it."""
    if subnet is None or not (subnet.spec.nodes or subnet.spec.node_selector):
        return None
    return subnet.spec.nodes, frozenset(subnet.spec.node_selector.items())


def _rows_reaching(state: ClusterState, subnet: Subnet) -> list[int]:
    table = state.table
    nodes = table.labelled(subnet.spec.node_selector)
    if subnet.spec.nodes:
        nodes &= table.mask_of(name.removeprefix(f"{state.name}/") for name in subnet.spec.nodes)
    rows: list[int] = np.flatnonzero(nodes).tolist()
    return rows
