"""The way in: `evaluate` says where a pod fits in one cluster or why it does not, and `reserve` takes one fit."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from moorline_model.reports import Shortage
from moorline_model.shortages import Invalid, NoFit, tally
from moorline_placement import fleet, scores
from moorline_placement.asks import Ask
from moorline_placement.cel.selectors import Failure, selects
from moorline_placement.devices.allocating import allocated_claims
from moorline_placement.devices.demand import Way, demand_of
from moorline_placement.devices.inventory import Inventory
from moorline_placement.devices.search import STEP_BUDGET, Miss, Search, Solution
from moorline_placement.filters import (
    claims,
    edge,
    host_ports,
    node_affinity,
    pod_affinity,
    resources,
    spread,
    subnets,
    taints,
    unsupported,
    volumes,
)
from moorline_placement.filters.base import Filter, Question, Rejection
from moorline_placement.network.book import Space
from moorline_placement.network.picking import Pools, wants_for
from moorline_placement.residents import Resident
from moorline_placement.state import ClusterState, Reservation
from moorline_placement.table import Mask
from moorline_placement.verdicts import Refusal

WRONG_NODE: tuple[Filter, ...] = (taints.check, node_affinity.check, edge.check, volumes.check, claims.check)
NO_ROOM: tuple[Filter, ...] = (resources.check, host_ports.check, spread.check, pod_affinity.check)


class Fit(NamedTuple):
    node: str
    score: float
    solution: Solution


class Fits(NamedTuple):
    """Best first. Equal scores go by node name."""

    fits: tuple[Fit, ...]
    tier: int
    """How much the pod likes this cluster; lower is better."""


@dataclass
class Effort:
    """The steps that the device search may take on one node, and those that it has taken on all."""

    budget: int = STEP_BUDGET
    steps: int = 0


def evaluate(
    state: ClusterState,
    ask: Ask,
    *,
    limit: int | None = 1,
    among: Sequence[str] | None = None,
    weights: Mapping[str, float] = scores.DEFAULT_WEIGHTS,
    effort: Effort | None = None,
) -> Fits | NoFit | Invalid:
    """Up to `limit` nodes where the pod fits, of all nodes or of those named. It leaves the state as it was."""
    question = Question(state, ask, Resident.of(ask.pod))
    nodes = state.table.live
    if among is not None:
        nodes = np.zeros(len(state.table), np.bool_)
        nodes[[state.table.rows[name] for name in among if name in state.table.rows]] = True
        nodes &= state.table.live
    try:
        tier = fleet.tier(ask.pod.metadata, state.name, state.labels)
        unsupported.check(question)
        evaluation = _Evaluation(question, nodes, weights, effort or Effort())
        outcome = evaluation.run(limit, lambda space: space.free)
        if isinstance(outcome, NoFit) and evaluation.short_of_addresses:
            outcome = evaluation.with_more_grants()
    except Refusal as refusal:
        verdict = refusal.verdict
        if isinstance(verdict, NoFit):
            return replace(verdict, shortages=tuple(replace(s, nodes=int(nodes.sum())) for s in verdict.shortages))
        return verdict
    return outcome if isinstance(outcome, NoFit) else Fits(outcome, tier)


def reserve(state: ClusterState, ask: Ask, fit: Fit, now: float) -> Reservation:
    """The fit must come from an evaluation of the state as it is now."""
    for _, picked in fit.solution.addresses:
        picked.need.space.given(picked.source.window, picked.address)
    return state.reserve(ask.pod, fit.node, allocated_claims(ask, fit.node, fit.solution), now)


class _Evaluation:
    def __init__(self, question: Question, nodes: Mask, weights: Mapping[str, float], effort: Effort) -> None:
        self._question, self._nodes, self._weights, self._effort = question, nodes, weights, effort
        self._wrong = [rejection for check in WRONG_NODE for rejection in check(question)]
        self._requests = demand_of(question.state, question.ask)
        self._full = [rejection for check in NO_ROOM for rejection in check(question)]
        self.short_of_addresses = False

    def run(self, limit: int | None, pools: Pools) -> tuple[Fit, ...] | NoFit:
        dry = list(subnets.check(self._question, self._requests, pools))
        open_nodes = self._nodes.copy()
        for rejection in (*self._wrong, *self._full, *dry):
            open_nodes &= ~rejection.nodes
        fits: list[Fit] = []
        misses: list[Miss] = []
        # A selector that fails on any node makes the pod invalid, so then every node has to be looked at.
        enough = None if _may_fail(self._question.state.inventory, self._requests) else limit
        for row, score in self._best_first(open_nodes):
            outcome = self._search(row, pools)
            if isinstance(outcome, Miss):
                misses.append(outcome)
                continue
            fits.append(Fit(self._question.state.table.node(row).name, score, outcome))
            if len(fits) == enough:
                break
        return tuple(fits[:limit]) or self._explain(dry, misses)

    def with_more_grants(self) -> NoFit:
        """Tells addresses that the fleet lacks from those that only this cluster lacks."""
        outcome = self.run(1, functools.cache(Space.obtainable))
        if isinstance(outcome, NoFit):
            return outcome
        picks = [picked for _, picked in outcome[0].solution.addresses if picked.source.subnet]
        wants, shortages = wants_for(picks), []
        for want in wants:
            need = next(p.need for p in picks if p.need.network == want.network and p.address in want.window)
            if (free := (want.window & need.space.free).size) < want.count:
                shortages.append(Shortage("grant-pending", int(self._nodes.sum()), want.count, free, need.what))
        fallback = Shortage("grant-pending", int(self._nodes.sum()), what=picks[0].need.what)
        return NoFit(tuple(shortages) or (fallback,), more_nodes_help=False, wants=wants)

    def _best_first(self, nodes: Mask) -> Iterator[tuple[int, float]]:
        rows = np.flatnonzero(nodes)
        if not len(rows):
            return
        values = scores.score(self._question, self._weights)[rows]
        ranks = self._question.state.table.ranks()[rows]
        top = np.flatnonzero(values == values.max())
        best = top[ranks[top].argmin()]
        yield int(rows[best]), float(values[best])  # usually enough, and far cheaper than sorting
        for place in np.lexsort((ranks, -values))[1:]:
            yield int(rows[place]), float(values[place])

    def _search(self, row: int, pools: Pools) -> Solution | Miss:
        if not self._requests:
            return Solution()
        search = Search(self._question.state, self._requests, row, pools, self._effort.budget)
        try:
            return search.run()
        finally:
            self._effort.steps += search.steps

    def _explain(self, dry: list[Rejection], misses: list[Miss]) -> NoFit:
        """A node counts under its first reason. Addresses are always named, since no node can make up for them."""
        found = [miss.shortage for miss in misses]
        curable = all(miss.curable for miss in misses) and all(r.curable for r in (*self._wrong, *dry))
        suitable = self._nodes.copy()
        for rejection in self._wrong:
            found += _blame(rejection, suitable)
            suitable &= ~rejection.nodes
        for rejection in dry:
            found += _blame(rejection, suitable if rejection.curable or suitable.any() else self._nodes)
            if not rejection.curable and not self._nodes.any():
                found += rejection.explain(self._nodes)
        for rejection in self._full:
            found += _blame(rejection, suitable)
            suitable &= ~rejection.nodes
        self.short_of_addresses = any(s.code in ("subnet-exhausted", "address-taken") for s in found)
        return NoFit(tally(found) or (Shortage("no-nodes"),), curable)


def _blame(rejection: Rejection, nodes: Mask) -> list[Shortage]:
    blamed = rejection.nodes & nodes
    return list(rejection.explain(blamed)) if blamed.any() else []


def _may_fail(inventory: Inventory, requests: list[tuple[Way, ...]]) -> bool:
    ways = (way for ways in requests for way in ways if not way.interface)
    return any(_fails_somewhere(inventory, inventory.version, way.selectors) for way in ways)


@functools.lru_cache(maxsize=1024)
def _fails_somewhere(inventory: Inventory, _version: int, selectors: tuple[str, ...]) -> bool:
    return any(isinstance(selects(selectors, description), Failure) for description in inventory.descriptions)
