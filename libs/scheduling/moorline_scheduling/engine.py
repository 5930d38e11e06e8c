"""The way in: `evaluate` runs the plugins to find where a pod fits in one cluster, and `reserve` takes one fit."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from msgspec.structs import replace

from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Shortage, Unschedulable, Verdict, blocked, combine, tally
from moorline_scheduling.budget import OverBudget
from moorline_scheduling.cache.node_table import Integers, Mask
from moorline_scheduling.cache.pods import volume_claims_of
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra import extended_resources, shortcuts
from moorline_scheduling.dra.allocation import allocated_claims, handed_over
from moorline_scheduling.dra.allocator import AllocationFailure, Solution
from moorline_scheduling.dra.node_search import Effort, NodeSearch
from moorline_scheduling.dra.shortcuts import Undecided
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.interface import CycleState, Feasible, Fit, Rejection
from moorline_scheduling.framework.registry import Registry
from moorline_scheduling.plugins import DEFAULT_WEIGHTS, REGISTRY
from moorline_scheduling.prepared_pod import PreparedPod, prepare
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.storage.matching import bindings_on

Blame: TypeAlias = dict[tuple[ReasonCode, str], list[int]]
"""From a shortage's code and subject to the rows of its nodes."""
OVER_BUDGET = blocked(ReasonCode.WORK_BUDGET)
log = logging.getLogger(__name__)


def evaluate(
    state: ClusterState,
    resolved: ResolvedPod,
    *,
    limit: int | None = 1,
    among: Sequence[str] | None = None,
    weights: Mapping[str, float] = DEFAULT_WEIGHTS,
    effort: Effort | None = None,
    penalized: Mask | None = None,
    blame: Blame | None = None,
    registry: Registry = REGISTRY,
) -> Feasible | Verdict:
    """Returns up to `limit` nodes where the pod fits, of all nodes or `among` those named, or why there is none.

    It leaves the state as it was. The `penalized` nodes are taken as if they scored one point less. If no node fits,
    `blame` is filled with the nodes of each shortage.
    """

    def on_nodes(variant: ResolvedPod, nodes: Mask | None) -> Feasible | Verdict:
        """Without `nodes`, they are those of `among`."""
        try:
            prepared = prepare(state, variant, registry)
            cycle = CycleState(state, variant, prepared.pod_info, prepared.demand)
            if among and len(among) == 1 and not weights and (fit := _quick_fit(cycle, prepared, among[0], registry)):
                return Feasible((fit,), prepared.tier, prepared.demand.fixed)
            evaluation = _Evaluation(
                registry=registry,
                prepared=prepared,
                nodes=_mask(state, among) if nodes is None else nodes,
                weights=weights,
                effort=effort or Effort(),
                penalized=penalized,
            )
            outcome = evaluation.run(cycle, limit)
            if isinstance(outcome, Unschedulable):
                outcome = evaluation.post_filter(cycle, outcome)
        except PodRejected as rejected:
            verdict = rejected.verdict
            counted = _mask(state, among) if nodes is None else nodes
            return _for_all(verdict, counted) if isinstance(verdict, Unschedulable) else verdict
        if blame is not None:
            for shortage, rows in evaluation.blamed:
                blame.setdefault((shortage.code, shortage.what), []).extend(np.atleast_1d(rows).tolist())
        return outcome

    try:
        inheriting = state.inheriting(resolved) if resolved.ownership else contextlib.nullcontext()
        with state.budget.at_most(state.budget.seconds), inheriting:
            if not (classes := extended_resources.backing_classes(state, resolved)):
                return on_nodes(resolved, None)
            variants = extended_resources.variants(state, resolved, classes, _mask(state, among))
            return _merged([(variant, on_nodes(variant, nodes)) for nodes, variant in variants], limit)
    except OverBudget:
        return OVER_BUDGET
    except Exception as error:  # whatever one pod provokes, it fails alone
        log.exception("cannot evaluate pod %s", "/".join(resolved.pod.key))
        return internal_error(error)


def _merged(outcomes: list[tuple[ResolvedPod, Feasible | Verdict]], limit: int | None) -> Feasible | Verdict:
    """Returns one outcome for a pod that was evaluated in several variants, each on nodes of its own."""
    feasible = [(variant, outcome) for variant, outcome in outcomes if isinstance(outcome, Feasible)]
    fits = [fit._replace(variant=variant) for variant, outcome in feasible for fit in outcome.fits]
    if feasible:
        return feasible[0][1]._replace(fits=tuple(sorted(fits, key=lambda fit: (-fit.score, fit.node))[:limit]))
    verdicts = [outcome for _, outcome in outcomes if not isinstance(outcome, Feasible)]
    wanting = (verdict for verdict in verdicts if isinstance(verdict, Unschedulable) and verdict.wants)
    return next(wanting, None) or combine(verdicts)


def internal_error(error: Exception) -> Invalid:
    """Returns the verdict for a pod on which Moorline itself has failed."""
    return Invalid(f"Moorline failed on this pod: {type(error).__name__}: {error}")


def reserve(state: ClusterState, resolved: ResolvedPod, fit: Fit, now: float) -> Reservation:
    """Holds what the pod gets on one node. The fit must come from an evaluation of the state as it is now."""
    for _, (need, source, address) in fit.solution.addresses:
        if not need.is_kept:
            before = need.space.set_last_given(source.window, address)
            state.changes.on_undo(need.space.set_last_given, source.window, before)
    pod = resolved.pod
    claims = allocated_claims(fit.variant or resolved, fit.node, fit.solution, now)
    chooses_volumes = not pod.spec.node_name and volume_claims_of(pod)
    return state.reserve(pod, fit.node, claims, now, bindings_on(state, pod, fit.node) if chooses_volumes else ())


def hand_over(state: ClusterState, reservation: Reservation, pod: Pod) -> Reservation:
    """Moves a reservation to the same pod under another UID."""
    claims = tuple(handed_over(claim, reservation.pod, pod) for claim in reservation.claims)
    return state.hand_over(reservation, pod, claims)


def _mask(state: ClusterState, among: Sequence[str] | None) -> Mask:
    return state.table.live if among is None else state.table.mask_of(among)


def _for_all(verdict: Unschedulable, nodes: Mask) -> Unschedulable:
    """Returns a verdict that does not depend on the node, with all the nodes counted under each of its shortages."""
    count = int(nodes.sum())
    return replace(verdict, shortages=tuple(replace(shortage, nodes=count) for shortage in verdict.shortages))


def _quick_fit(cycle: CycleState, prepared: PreparedPod, node: str, registry: Registry) -> Fit | None:
    """Checks one node without a look at any other, as the usual commit can. None leaves it to the whole evaluation."""
    row = cycle.state.table.rows.get(node)
    if row is None or not prepared.suitable[row] or cycle.state.nominees:
        return None
    for rule in registry.filters:
        if rule.applies(cycle) and not rule.passes(cycle, row):
            return None
    picks = shortcuts.first_free(cycle.state, cycle.demand, row)
    if isinstance(picks, Undecided) or cycle.addresses is None:
        return None
    return Fit(node, 0, Solution(picks, cycle.addresses))


class _Evaluation:
    def __init__(
        self,
        registry: Registry,
        prepared: PreparedPod,
        nodes: Mask,
        weights: Mapping[str, float],
        effort: Effort,
        penalized: Mask | None,
    ) -> None:
        self.blamed: list[tuple[Shortage, int | Integers]] = []
        self._registry = registry
        self._prepared = prepared
        self._nodes = nodes
        self._weights = weights
        self._effort = effort
        self._penalized = penalized

    def run(self, cycle: CycleState, limit: int | None) -> Feasible | Unschedulable:
        """Filters all nodes, and then allocates devices on the best of the rest until there are enough."""
        rejections = self._rejections(cycle)
        passing = self._passing(rejections)
        search = NodeSearch(cycle.state, cycle.demand, cycle.addresses, self._effort)
        enough = None if search.may_reject_pod() else limit
        fits: list[Fit] = []
        try:
            for row, score in self._best_first(cycle, search.promising(passing), enough):
                if solution := search.solve(row):
                    fits.append(Fit(cycle.state.table.node(row).name, score, solution))
                    if len(fits) == enough:
                        break
        except OverBudget:
            if not fits:
                raise
        if fits:
            return Feasible(tuple(fits[:limit]), self._prepared.tier, cycle.demand.fixed)
        if cycle.has_deferred:
            cycle.is_thorough = True
            rejections = self._rejections(cycle)
            passing = self._passing(rejections)
        return self._explain([*self._prepared.rejections, *rejections], search.failures(passing))

    def post_filter(self, cycle: CycleState, verdict: Unschedulable) -> Unschedulable:
        """Returns the first better verdict that a plugin has. One that counts no nodes holds for them all."""

        def retry() -> Feasible | Unschedulable:
            return self.run(CycleState(cycle.state, cycle.resolved, cycle.pod_info, cycle.demand), 1)

        for post_filter in self._registry.post_filters:
            if better := post_filter(cycle, verdict, retry):
                return better if any(shortage.nodes for shortage in better.shortages) else _for_all(better, self._nodes)
        return verdict

    def _rejections(self, cycle: CycleState) -> list[Rejection]:
        rejections = self._filter(cycle)
        if cycle.state.nominees and (nominees := cycle.state.nominees.outranking(cycle.pod)):
            with cycle.state.simulate():  # the pod has to fit both with and without them
                cycle.state.add_nominees(nominees)
                rejections += self._filter(cycle)
        return rejections

    def _passing(self, rejections: list[Rejection]) -> Mask:
        passing = self._nodes & self._prepared.suitable
        for rejected in rejections:
            passing &= ~rejected.nodes
        return passing

    def _filter(self, cycle: CycleState) -> list[Rejection]:
        return [rejected for rule in self._registry.filters if rule.applies(cycle) for rejected in rule.run(cycle)]

    def _best_first(self, cycle: CycleState, nodes: Mask, enough: int | None) -> Iterator[tuple[int, float]]:
        """Yields the nodes' rows and scores, best first. It sorts only as far as it is read."""
        if not nodes.any():
            return
        scores = self._registry.score(cycle, self._weights)
        merits = scores if self._penalized is None else scores - self._penalized
        name_order = cycle.state.table.ranks()
        rows = nodes.nonzero()[0]
        step = enough or len(scores)
        if step == 1:
            remaining = merits[rows]
            top = rows[remaining == remaining.max()]
            best = top.item(name_order[top].argmin())
            yield best, scores.item(best)
            rows = rows[rows != best]
            step = 8
        while len(rows):
            remaining = merits[rows]
            threshold = max(0, len(rows) - step)
            chosen = remaining >= np.partition(remaining, threshold)[threshold]
            top = rows[chosen]
            for row in top[np.lexsort((name_order[top], -merits[top]))].flat:
                yield int(row), scores.item(row)
            rows = rows[~chosen]
            step *= 4

    def _explain(self, rejections: list[Rejection], failures: dict[int, AllocationFailure]) -> Unschedulable:
        """Counts each node under the first filter that rejected it, or else under the allocator's failure."""
        self.blamed = [(failure.shortage, row) for row, failure in failures.items()]
        unexplained = self._nodes.copy()
        for rejected in rejections:
            is_fatal = rejected.always_named and not rejected.resolvable
            blamed = rejected.nodes & (self._nodes if is_fatal and not unexplained.any() else unexplained)
            if blamed.any() or (is_fatal and not self._nodes.any()):
                self.blamed += [(shortage, np.flatnonzero(blamed)) for shortage in rejected.explain(blamed)]
            if not rejected.always_named:
                unexplained &= ~rejected.nodes
        shortages = tally(shortage for shortage, _ in self.blamed) or (Shortage(ReasonCode.NO_NODES),)
        resolvable = all(failure.resolvable for failure in failures.values())
        return Unschedulable(
            shortages, more_nodes_help=resolvable and all(rejected.resolvable for rejected in rejections)
        )
