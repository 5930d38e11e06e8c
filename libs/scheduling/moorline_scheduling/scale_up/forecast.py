"""Works out which nodes a live cluster's waiting pods need, on its real state, and leaves that state as it was."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorline_model.api.reports import GroupVerdict, ScaleUp
from moorline_model.network.addresses import AddressSet
from moorline_model.node_groups.templates import NodeTemplate
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.framework.runtime import Feasible, evaluate, reserve
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.scale_up.estimator import LOOK_AHEAD, Estimator, ExpansionOption, PodResolver

MOST_PODS = 1000
"""Bounds the time that one look takes. The pods behind them get their nodes once these have theirs."""
_MOST_SECONDS = 3.0
"""Of CPU, for one look at pods that are costly to fit."""


class PodEquivalenceGroup(NamedTuple):
    """Pods of one shape."""

    askers: Sequence[PodResolver]
    may_grow: bool = True
    """Otherwise they only keep their places on nodes that are on their way."""


class GroupOutcome(NamedTuple):
    groups: list[str]
    """For as many of the pods as get a node: its group, or nothing for a node that is there."""
    rank: tuple[float, ...]
    """Of the first pod's node. Lower is better."""
    verdicts: tuple[GroupVerdict, ...]


class ScaleUpPlan(NamedTuple):
    answers: list[GroupOutcome]
    scale_ups: list[ScaleUp]
    earmarked: dict[str, AddressSet]


def plan_scale_up(
    growth: Estimator,
    arriving: Iterable[NodeTemplate],
    wishes: Sequence[PodEquivalenceGroup],
    earmarked: Mapping[str, AddressSet],
) -> ScaleUpPlan:
    """The pods may have every address that the cluster could be granted, apart from those `earmarked` by others."""
    spaces = growth.state.address_cache.spaces
    with _rehearsal(growth.state, earmarked), growth.undo, growth.state.budget.at_most(_MOST_SECONDS):
        before = {network: space.taken.copy() for network, space in spaces.items()}
        for template in arriving:
            growth.expect(template)
        answers, left = [], MOST_PODS
        for wish in wishes:
            answers.append(_answer(growth, wish._replace(askers=wish.askers[:left])))
            left -= len(answers[-1].groups)
        taken = {network: more for network in before if (more := spaces[network].taken - before[network])}
    return ScaleUpPlan(answers, list(growth.scale_ups()), taken)


@contextlib.contextmanager
def _rehearsal(state: ClusterState, earmarked: Mapping[str, AddressSet]) -> Iterator[None]:
    counts, added = (state.openings, state.arrivals), state.table.last_added.copy()
    grants = {network: (space.granted, space.unobtainable) for network, space in state.address_cache.spaces.items()}
    for network, space in state.address_cache.spaces.items():
        space.grant(space.obtainable() - earmarked.get(network, AddressSet()))
        space.unobtainable |= earmarked.get(network, AddressSet())
    try:
        with state.address_cache.bookmarked():
            yield
    finally:
        for network, (granted, unobtainable) in grants.items():
            state.address_cache.space(network).grant(granted)
            state.address_cache.space(network).unobtainable = unobtainable
        state.openings, state.arrivals = counts
        state.table.last_added[: len(added)] = added


def _answer(growth: Estimator, wish: PodEquivalenceGroup) -> GroupOutcome:
    state, groups, rank = growth.state, list[str](), tuple[float, ...]()
    room = True
    for number, asker in enumerate(wish.askers, start=1):
        if state.budget.is_spent or not isinstance(resolved := asker(), ResolvedPod):
            break
        found = evaluate(state, resolved, among=growth.existing(), weights={}) if room else None
        room = isinstance(found, Feasible)
        if not isinstance(found, Feasible) and not (found := growth.fit(resolved, list(growth.coming))):
            if not wish.may_grow:
                break
            answers = list(growth.options(resolved, wish.askers[number : number + LOOK_AHEAD]))
            if not (best := min((each for each in answers if isinstance(each, ExpansionOption)), default=None)):
                return GroupOutcome(groups, rank, tuple(each for each in answers if isinstance(each, GroupVerdict)))
            rank = rank or (1, best.tier, best.urgency, best.waste)
            found = growth.fit(resolved, [growth.add(best.group)])
        if not found:  # the budget ran out
            break
        growth.undo.enter_context(reserve(state, resolved, found.fits[0], 0))
        groups.append(growth.coming.get(found.fits[0].node, ""))
        rank = rank or (0, found.tier)
    return GroupOutcome(groups, rank, ())
