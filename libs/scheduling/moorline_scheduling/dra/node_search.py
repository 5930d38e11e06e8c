"""Runs the allocator on one node after another for one pod, with the shortcuts that spare it."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np

from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import SelectorError, selects
from moorline_scheduling.dra import shortcuts
from moorline_scheduling.dra.allocator import STEP_BUDGET, AllocationFailure, Allocator, Solution
from moorline_scheduling.dra.demand import ClaimDemand
from moorline_scheduling.dra.shortcuts import Undecided
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.network.address_choice import AddressChoice


@dataclass
class Effort:
    """The steps that the allocator may take on one node, and those that it has taken on all."""

    budget: int = STEP_BUDGET
    steps: int = 0


class NodeSearch:
    def __init__(
        self,
        state: ClusterState,
        demand: ClaimDemand,
        addresses: tuple[tuple[SubRequest, AddressChoice], ...] | None,
        effort: Effort,
    ) -> None:
        """`addresses` are those that the pod gets on any node, if that is known."""
        self._state = state
        self._demand = demand
        self._addresses = addresses
        self._effort = effort
        self._reach = demand.reach(state)
        self._failures: dict[int, AllocationFailure] = {}

    def promising(self, nodes: Mask) -> Mask:
        """Returns the nodes without those that are known to lack the devices or the addresses."""
        if self._reach:
            nodes = nodes & ~self._reach.known_short()
        return nodes & ~shortcuts.known_infeasible(self._state, self._demand) if self._demand.requests else nodes

    def solve(self, row: int) -> Solution | None:
        """Finds the devices and addresses on one node, or notes why there are none."""
        state, demand = self._state, self._demand
        if self._reach and self._reach.is_short(row):  # the Network filter says why
            return None
        picks = Undecided.SEARCH if self._addresses is None else shortcuts.first_free(state, demand, row)
        if picks is Undecided.NONE_FREE:
            shortcuts.mark_infeasible(state, demand, row)
            return None
        outcome = self._allocate(row) if isinstance(picks, Undecided) else Solution(picks, self._addresses or ())
        if isinstance(outcome, Solution):
            return outcome
        if outcome.lasting:
            shortcuts.mark_infeasible(state, demand, row)
            demand.misses[row] = state.table.device_generation, outcome
        else:
            self._failures[row] = outcome
        return None

    def failures(self, nodes: Mask) -> dict[int, AllocationFailure]:
        """Returns by row why each of the nodes failed. Call it once `solve` has failed on all the promising ones."""
        for row in np.flatnonzero(nodes & ~self.promising(nodes)).tolist():
            allocate = functools.partial(self._allocate, row)
            if failure := shortcuts.failure_on(self._state, self._demand, row, allocate):
                self._failures[row] = failure
        return self._failures

    def may_reject_pod(self) -> bool:
        """Returns whether a selector fails on some device. That makes the pod invalid if any node has the device.

        It looks with half the budget. A failure that is not found then still counts if the allocator reaches it.
        """
        inventory, budget = self._state.inventory, self._state.budget
        requests = self._demand.requests
        for subrequest in itertools.chain.from_iterable(requests):
            selectors = subrequest.selectors
            if subrequest.interface:
                continue
            if selectors not in inventory.failing:
                with budget.at_most(budget.seconds / 2 / len(requests)):
                    in_time = itertools.takewhile(lambda _: not budget.is_spent, inventory.descriptions)
                    inventory.failing[selectors] = any(
                        isinstance(selects(selectors, device), SelectorError) for device in in_time
                    )
            if inventory.failing[selectors]:
                return True
        return False

    def _allocate(self, row: int) -> Solution | AllocationFailure:
        allocator = Allocator(self._state, self._demand.requests, row, self._effort.budget, self._reach)
        try:
            return allocator.run()
        finally:
            self._effort.steps += allocator.steps
