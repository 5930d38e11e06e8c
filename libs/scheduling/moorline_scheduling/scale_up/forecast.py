"""Works out which nodes a live cluster's waiting pods need, in a simulation on its real state."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from moorline_model.api.reports import ScaleUp
from moorline_model.k8s.pods import Pod
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import AddressRequest
from moorline_model.node_groups.templates import NodeTemplate
from moorline_model.reasons.verdicts import GroupVerdict
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.network.address_choice import grant_requests
from moorline_scheduling.preemption.eligibility import Eligibility, preempts_below
from moorline_scheduling.preemption.search import Preemption, carry_out, find_preemption
from moorline_scheduling.resolved_pod import ResolvedPod, Resolver
from moorline_scheduling.scale_up.estimator import LOOK_AHEAD, Estimator, ExpansionOption

EXPENDABLE_BELOW = -10
"""As under Cluster Autoscaler, a pod of a lower priority only fills room that is there anyway."""
MOST_PODS = 1000
"""Bounds the time that one plan takes. The pods behind them get their nodes once these have theirs."""
_MOST_SECONDS = 3.0
"""Of CPU, for one plan with pods that are costly to fit."""


class PodEquivalenceGroup(NamedTuple):
    """Waiting pods of one signature."""

    resolvers: Sequence[Resolver]
    may_grow: bool = True
    """Otherwise they only keep their places on nodes that are on their way."""
    is_spared: Callable[[PodInfo], bool] = lambda _: False
    """Says of a running pod whether their scheduler cannot preempt it, however expendable it is."""


class GroupOutcome(NamedTuple):
    """What the cluster can do for one PodEquivalenceGroup."""

    groups: list[str]
    """For as many of the pods as get a node: its node group, or nothing for a node that is there."""
    rank: tuple[float, ...]
    """That of the first pod's ExpansionOption."""
    verdicts: tuple[GroupVerdict, ...] = ()
    """Why the other pods get none."""


class ScaleUpPlan(NamedTuple):
    outcomes: list[GroupOutcome]
    scale_ups: list[ScaleUp]
    """For the pods whose addresses the cluster has been granted."""
    earmarked: dict[str, AddressSet]
    """By address space, what those pods would take."""
    wants: tuple[AddressRequest, ...] = ()
    """What the cluster has to be granted before it adds nodes for the others."""


def plan_scale_up(
    estimator: Estimator, arriving: Iterable[NodeTemplate], waiting: Sequence[PodEquivalenceGroup]
) -> ScaleUpPlan:
    """Places the waiting pods in order: first with the addresses that the cluster has, then with those it could get.

    Nodes are added only for the former, so two clusters never both add one for the same address.
    """
    state = estimator.state
    spaces = dict(state.address_cache.spaces)
    with state.simulate() as simulation, state.budget.at_most(_MOST_SECONDS):
        taken_before = {network: space.taken.copy() for network, space in spaces.items()}
        for template in arriving:
            estimator.expect(template)
        granted = _place_groups(estimator, waiting, MOST_PODS)
        scale_ups = list(estimator.scale_ups())
        taken = {network: more for network, space in spaces.items() if (more := space.taken - taken_before[network])}
        obtainable = [space for space in spaces.values() if (space.obtainable() - space.free) & space.plan.covered]
        if not obtainable:
            return ScaleUpPlan(granted, scale_ups, taken)
        for space in obtainable:
            simulation.grant_obtainable(space)
        estimator.addresses.clear()
        rest = [
            pods._replace(resolvers=pods.resolvers[len(done.groups) :])
            for pods, done in zip(waiting, granted, strict=True)
        ]
        later = _place_groups(estimator, rest, MOST_PODS - sum(len(done.groups) for done in granted))
    outcomes = [
        GroupOutcome(first.groups + second.groups, first.rank or second.rank, second.verdicts)
        for first, second in zip(granted, later, strict=True)
    ]
    wants = grant_requests([choice for choice in estimator.addresses if choice.source.subnet])
    return ScaleUpPlan(outcomes, scale_ups, taken, wants)


def _place_groups(estimator: Estimator, waiting: Sequence[PodEquivalenceGroup], most: int) -> list[GroupOutcome]:
    outcomes = []
    for pods in waiting:
        outcomes.append(_place_group(estimator, pods._replace(resolvers=pods.resolvers[:most])))
        most -= len(outcomes[-1].groups)
    return outcomes


def _place_group(estimator: Estimator, pods: PodEquivalenceGroup) -> GroupOutcome:
    state = estimator.state
    groups: list[str] = []
    rank: tuple[float, ...] = ()
    existing_have_room = may_preempt = True
    for number, resolver in enumerate(pods.resolvers, start=1):
        if state.budget.is_spent or not isinstance(resolved := resolver(), ResolvedPod):
            break
        found = evaluate(state, resolved, among=estimator.existing_nodes(), weights={}) if existing_have_room else None
        if isinstance(found, Feasible):
            reserve(state, resolved, found.fits[0], 0)
            groups.append("")
            rank = rank or (0, found.tier)
            continue
        existing_have_room = False
        if may_preempt and (preempted := _preempt_expendable(state, resolved.pod, resolver, pods.is_spared)):
            groups.append("")
            rank = rank or (0, preempted.feasible.tier)
            continue
        may_preempt = False
        similar = pods.resolvers[number : number + LOOK_AHEAD]
        option = estimator.best_option(resolved, similar) if pods.may_grow else estimator.upcoming_option(resolved)
        if not isinstance(option, ExpansionOption):
            return GroupOutcome(groups, rank, verdicts=option or ())
        if not estimator.expand(option, resolved, 0):
            break
        groups.append(option.group)
        rank = rank or option.rank
    return GroupOutcome(groups, rank)


def _preempt_expendable(
    state: ClusterState, pod: Pod, resolver: Resolver, is_spared: Callable[[PodInfo], bool]
) -> Preemption | None:
    """Reserves the pod in the place of expendable pods, if its scheduler will preempt them at its next try.

    Such a pod often gets to a new node before the pod that the node was added for. That is no reason to add another.
    """
    below = min(preempts_below(pod), EXPENDABLE_BELOW)
    if not state.pods.has_any_below(below):
        return None
    found = find_preemption(state, resolver, Eligibility(below=below, is_spared=is_spared), weights={})
    if not isinstance(found, Preemption):
        return None
    carry_out(state, found, 0)
    return found
