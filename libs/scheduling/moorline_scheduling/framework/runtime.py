"""The way in: `evaluate` says where a pod fits in one cluster or why it does not, and `reserve` takes one fit."""

import functools
import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec.structs import replace

from moorline_model.api.reports import Shortage
from moorline_model.k8s.pods import Pod
from moorline_model.network.addresses import AddressSet
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.verdicts import SHORT_OF_ADDRESSES, Invalid, Unschedulable, blocked, tally
from moorline_scheduling.budget import OverBudget
from moorline_scheduling.cache.addresses import AddressSpace
from moorline_scheduling.cache.node_table import Integers, Mask
from moorline_scheduling.cache.state import ClusterState, Reservation
from moorline_scheduling.cel.selectors import SelectorError, selects
from moorline_scheduling.dra import shortcuts
from moorline_scheduling.dra.allocation import allocated_claims, handed_over
from moorline_scheduling.dra.allocator import STEP_BUDGET, AllocationFailure, Allocator, Solution
from moorline_scheduling.dra.demand import ClaimDemand, SubRequest
from moorline_scheduling.dra.shortcuts import Undecided
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework import scores
from moorline_scheduling.framework.interface import CycleState, Filter, Rejection
from moorline_scheduling.framework.signatures import PreparedPod, prepare
from moorline_scheduling.network.address_choice import AddressChoice, Pools, grant_requests, pick_apart
from moorline_scheduling.plugins import host_ports, network, pod_affinity, resources, topology_spread
from moorline_scheduling.resolved_pod import ResolvedPod

NO_ROOM: tuple[Filter, ...] = (resources.check, host_ports.check, topology_spread.check, pod_affinity.check)
Blame: TypeAlias = dict[tuple[str, str], list[int]]
"""From a shortage's code and subject to the rows of its nodes."""
log = logging.getLogger(__name__)


class Fit(NamedTuple):
    node: str
    score: float
    solution: Solution


class Feasible(NamedTuple):
    """Best first. Equal scores go by node name."""

    fits: tuple[Fit, ...]
    tier: int
    """How much the pod likes this cluster; lower is better."""
    fixed: tuple[FixedUse, ...] = ()


@dataclass
class Effort:
    """The steps that the device search may take on one node, and those that it has taken on all."""

    budget: int = STEP_BUDGET
    steps: int = 0


def evaluate(
    state: ClusterState,
    resolved: ResolvedPod,
    *,
    limit: int | None = 1,
    among: Sequence[str] | None = None,
    weights: Mapping[str, float] = scores.DEFAULT_WEIGHTS,
    effort: Effort | None = None,
    last: Mask | None = None,
    blame: Blame | None = None,
) -> Feasible | Unschedulable | Invalid:
    """Up to `limit` nodes where the pod fits, of all nodes or of those named. It leaves the state as it was.

    The nodes in `last` are taken as if they scored one point less. If no node fits, `blame` says which lacks what.
    """
    try:
        with state.budget.at_most(state.budget.seconds):
            shape = prepare(state, resolved)
            _refuse_taken_macs(state, shape.demand)
            if among and len(among) == 1 and not weights and (fit := _plain_fit(state, shape, among[0])):
                return Feasible((fit,), shape.tier, shape.demand.fixed)
            cycle = CycleState(state, resolved, shape.pod_info)
            evaluation = _Evaluation(cycle, shape, _nodes(state, among), weights, effort or Effort(), last)
            outcome = evaluation.run(limit, _free)
            if isinstance(outcome, Unschedulable) and evaluation.short_of_addresses:
                outcome = evaluation.with_more_grants()
        if blame is not None:
            for shortage, rows in evaluation.blamed:
                blame.setdefault((shortage.code, shortage.what), []).extend(np.atleast_1d(rows).tolist())
    except OverBudget:
        return blocked("work-budget")
    except PodRejected as refusal:
        verdict = refusal.verdict
        if isinstance(verdict, Unschedulable):
            count = int(_nodes(state, among).sum())
            return replace(verdict, shortages=tuple(replace(s, nodes=count) for s in verdict.shortages))
        return verdict
    except Exception as error:  # whatever one pod provokes, it fails alone
        log.exception("cannot evaluate pod %s", "/".join(resolved.pod.key))
        return Invalid(f"Moorline failed on this pod: {type(error).__name__}: {error}")
    return outcome if isinstance(outcome, Unschedulable) else Feasible(outcome, shape.tier, shape.demand.fixed)


def _refuse_taken_macs(state: ClusterState, demand: ClaimDemand) -> None:
    for use in demand.fixed:
        if use.kind == "mac" and state.address_cache.macs.is_taken(use.value, use.segment):
            raise PodRejected.pending("mac-taken", use.value)


def reserve(state: ClusterState, resolved: ResolvedPod, fit: Fit, now: float) -> Reservation:
    """The fit must come from an evaluation of the state as it is now."""
    for _, picked in fit.solution.addresses:
        picked.need.space.given(picked.source.window, picked.address)
    return state.reserve(resolved.pod, fit.node, allocated_claims(resolved, fit.node, fit.solution), now)


def hand_over(state: ClusterState, reservation: Reservation, pod: Pod) -> Reservation:
    """For the same pod under another UID."""
    return state.hand_over(reservation, pod, tuple(handed_over(c, reservation.pod, pod) for c in reservation.claims))


def _free(space: AddressSpace) -> AddressSet:
    return space.free


def _nodes(state: ClusterState, among: Sequence[str] | None) -> Mask:
    if among is None:
        return state.table.live
    nodes = np.zeros(len(state.table), np.bool_)
    nodes[[state.table.rows[name] for name in among if name in state.table.rows]] = True
    return nodes & state.table.live


def _addresses(demand: ClaimDemand, pools: Pools) -> tuple[tuple[SubRequest, AddressChoice], ...] | None:
    """Those that a simple demand gets on any node."""
    picked = pick_apart(demand.needs, pools) if demand.simple else None
    return None if picked is None else tuple(zip(demand.owners, picked, strict=True))


def _plain_fit(state: ClusterState, shape: PreparedPod, node: str) -> Fit | None:
    """The usual commit, without a look at any other node. None leaves the answer to the whole evaluation."""
    row = state.table.rows.get(node)
    if row is None or not shape.solitary or state.pods.with_pod_terms():
        return None
    if not (shape.suitable[row] and state.table.has_room(row, shape.amounts)):
        return None
    picks, addresses = shortcuts.first_free(state, shape.demand, row), _addresses(shape.demand, _free)
    return None if isinstance(picks, Undecided) or addresses is None else Fit(node, 0, Solution(picks, addresses))


class _Evaluation:
    def __init__(
        self,
        cycle: CycleState,
        shape: PreparedPod,
        nodes: Mask,
        weights: Mapping[str, float],
        effort: Effort,
        last: Mask | None,
    ) -> None:
        self._cycle, self._nodes, self._weights, self._effort, self._last = cycle, nodes, weights, effort, last
        self._wrong, self._suitable, self._demand = shape.wrong, shape.suitable, shape.demand
        alone = shape.solitary and not cycle.state.pods.with_pod_terms()
        self._full = [rejection for check in NO_ROOM[: 1 if alone else None] for rejection in check(cycle)]
        self.short_of_addresses = False
        self.blamed: list[tuple[Shortage, int | Integers]] = []

    def run(self, limit: int | None, pools: Pools) -> tuple[Fit, ...] | Unschedulable:
        state, demand = self._cycle.state, self._demand
        addresses = _addresses(demand, pools)
        dry = list(network.check(self._cycle, demand.requests, pools)) if addresses is None else []
        open_nodes = self._nodes & self._suitable
        for rejection in (*self._full, *dry):
            open_nodes &= ~rejection.nodes
        fits: list[Fit] = []
        misses: dict[int, AllocationFailure] = {}
        # A selector that fails on any node makes the pod invalid, so then every node has to be looked at.
        enough = None if _may_fail(state, demand.requests) else limit
        promising = open_nodes & ~shortcuts.known_infeasible(state, demand) if demand.requests else open_nodes
        try:
            for row, score in self._best_first(promising, enough):
                if solution := self._solve(row, pools, addresses, misses):
                    fits.append(Fit(state.table.node(row).name, score, solution))
                    if len(fits) == enough:
                        break
        except OverBudget:
            if not fits:
                raise
        if fits:
            return tuple(fits[:limit])
        for row in (
            np.flatnonzero(open_nodes & shortcuts.known_infeasible(state, demand)).tolist() if demand.requests else ()
        ):
            if miss := shortcuts.failure_on(state, demand, row, functools.partial(self._search, row, pools)):
                misses[row] = miss
        return self._explain(dry, misses)

    def _solve(
        self,
        row: int,
        pools: Pools,
        addresses: tuple[tuple[SubRequest, AddressChoice], ...] | None,
        misses: dict[int, AllocationFailure],
    ) -> Solution | None:
        """Finds the devices and addresses on one node, or notes that there are none."""
        state, demand = self._cycle.state, self._demand
        picks = shortcuts.first_free(state, demand, row) if addresses is not None else Undecided.SEARCH
        if picks is Undecided.NONE_FREE:
            shortcuts.mark_infeasible(state, demand, row)
            return None
        outcome = self._search(row, pools) if isinstance(picks, Undecided) else Solution(picks, addresses or ())
        if isinstance(outcome, Solution):
            return outcome
        if outcome.lasting:
            shortcuts.mark_infeasible(state, demand, row)
            demand.misses[row] = state.table.moves, outcome
        else:
            misses[row] = outcome
        return None

    def with_more_grants(self) -> Unschedulable:
        """Tells addresses that the fleet lacks from those that only this cluster lacks."""
        outcome = self.run(1, functools.cache(AddressSpace.obtainable))
        if isinstance(outcome, Unschedulable):
            return outcome
        picks = [picked for _, picked in outcome[0].solution.addresses if picked.source.subnet]
        wants, shortages = grant_requests(picks), []
        for want in wants:
            need = next(p.need for p in picks if p.need.network == want.network and p.address in want.window)
            if (free := (want.window & need.space.free).size) < want.count:
                shortages.append(Shortage("grant-pending", int(self._nodes.sum()), want.count, free, need.what))
        fallback = Shortage("grant-pending", int(self._nodes.sum()), what=picks[0].need.what)
        return Unschedulable(tuple(shortages) or (fallback,), more_nodes_help=False, wants=wants)

    def _best_first(self, nodes: Mask, enough: int | None) -> Iterator[tuple[int, float]]:
        """It sorts only as far as it is read."""
        if not nodes.any():
            return
        values, ranks = scores.score(self._cycle, self._weights), self._cycle.state.table.ranks()
        merits = values if self._last is None else values - self._last
        rows, step = nodes.nonzero()[0], enough or len(values)
        if step == 1:
            top = rows[(own := merits[rows]) == own.max()]
            yield (best := top.item(ranks[top].argmin())), values.item(best)
            rows, step = rows[rows != best], 8
        while len(rows):
            own, place = merits[rows], max(0, len(rows) - step)
            chosen = own >= np.partition(own, place)[place]
            top = rows[chosen]
            for row in top[np.lexsort((ranks[top], -merits[top]))].flat:
                yield int(row), values.item(row)
            rows, step = rows[~chosen], 4 * step

    def _search(self, row: int, pools: Pools) -> Solution | AllocationFailure:
        search = Allocator(self._cycle.state, self._demand.requests, row, pools, self._effort.budget)
        try:
            return search.run()
        finally:
            self._effort.steps += search.steps

    def _explain(self, dry: list[Rejection], misses: dict[int, AllocationFailure]) -> Unschedulable:
        """A node counts under its first reason. Addresses are always named, since no node can make up for them."""
        found = self.blamed = [(miss.shortage, row) for row, miss in misses.items()]
        resolvable = all(miss.resolvable for miss in misses.values()) and all(
            r.resolvable for r in (*self._wrong, *dry)
        )
        suitable = self._nodes.copy()
        for rejection in self._wrong:
            found += _blame(rejection, suitable)
            suitable &= ~rejection.nodes
        for rejection in dry:
            found += _blame(rejection, suitable if rejection.resolvable or suitable.any() else self._nodes)
            if not rejection.resolvable and not self._nodes.any():
                found += [(each, np.flatnonzero(self._nodes)) for each in rejection.explain(self._nodes)]
        for rejection in self._full:
            found += _blame(rejection, suitable)
            suitable &= ~rejection.nodes
        self.short_of_addresses = any(shortage.code in SHORT_OF_ADDRESSES for shortage, _ in found)
        return Unschedulable(tally(shortage for shortage, _ in found) or (Shortage("no-nodes"),), resolvable)


def _blame(rejection: Rejection, nodes: Mask) -> list[tuple[Shortage, Integers]]:
    blamed = rejection.nodes & nodes
    return [(each, np.flatnonzero(blamed)) for each in rejection.explain(blamed)] if blamed.any() else []


def _may_fail(state: ClusterState, requests: list[tuple[SubRequest, ...]]) -> bool:
    """Looks for a failure with half the budget. One that is not found then still counts if the search reaches it."""
    inventory, budget = state.inventory, state.budget
    for selectors in (
        subrequest.selectors for alternatives in requests for subrequest in alternatives if not subrequest.interface
    ):
        if selectors not in inventory.failing:
            with budget.at_most(budget.seconds / 2 / len(requests)):
                in_time = itertools.takewhile(lambda _: not budget.is_spent, inventory.descriptions)
                inventory.failing[selectors] = any(
                    isinstance(selects(selectors, each), SelectorError) for each in in_time
                )
        if inventory.failing[selectors]:
            return True
    return False
