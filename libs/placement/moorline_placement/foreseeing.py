"""Works out which nodes a live cluster's waiting pods need, on its real state, and leaves that state as it was."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorline_model.addresses import AddressSet
from moorline_model.node_templates import NodeTemplate
from moorline_model.reports import GroupVerdict, ScaleUp
from moorline_placement.asks import Ask
from moorline_placement.engine import Fits, evaluate, reserve
from moorline_placement.growing import LOOK_AHEAD, Asker, Growth, Option
from moorline_placement.state import ClusterState

MOST_PODS = 1000
"""Bounds the time that one look takes. The pods behind them get their nodes once these have theirs."""
_MOST_SECONDS = 3.0
"""Of CPU, for one look at pods that are costly to fit."""


class Wish(NamedTuple):
    """Pods of one shape."""

    askers: Sequence[Asker]
    may_grow: bool = True
    """Otherwise they only keep their places on nodes that are on their way."""


class Answer(NamedTuple):
    groups: list[str]
    """For as many of the pods as get a node: its group, or nothing for a node that is there."""
    rank: tuple[float, ...]
    """Of the first pod's node. Lower is better."""
    verdicts: tuple[GroupVerdict, ...]


class Forecast(NamedTuple):
    answers: list[Answer]
    scale_ups: list[ScaleUp]
    earmarked: dict[str, AddressSet]


def foresee(
    growth: Growth, arriving: Iterable[NodeTemplate], wishes: Sequence[Wish], earmarked: Mapping[str, AddressSet]
) -> Forecast:
    """The pods may have every address that the cluster could be granted, apart from those `earmarked` by others."""
    spaces = growth.state.book.spaces
    with _rehearsal(growth.state, earmarked), growth.undo, growth.state.budget.at_most(_MOST_SECONDS):
        before = {network: space.taken.copy() for network, space in spaces.items()}
        for template in arriving:
            growth.expect(template)
        answers, left = [], MOST_PODS
        for wish in wishes:
            answers.append(_answer(growth, wish._replace(askers=wish.askers[:left])))
            left -= len(answers[-1].groups)
        taken = {network: more for network in before if (more := spaces[network].taken - before[network])}
    return Forecast(answers, list(growth.scale_ups()), taken)


@contextlib.contextmanager
def _rehearsal(state: ClusterState, earmarked: Mapping[str, AddressSet]) -> Iterator[None]:
    counts, added = (state.openings, state.arrivals), state.table.last_added.copy()
    grants = {network: (space.granted, space.unobtainable) for network, space in state.book.spaces.items()}
    for network, space in state.book.spaces.items():
        space.grant(space.obtainable() - earmarked.get(network, AddressSet()))
        space.unobtainable |= earmarked.get(network, AddressSet())
    try:
        with state.book.bookmarked():
            yield
    finally:
        for network, (granted, unobtainable) in grants.items():
            state.book.space(network).grant(granted)
            state.book.space(network).unobtainable = unobtainable
        state.openings, state.arrivals = counts
        state.table.last_added[: len(added)] = added


def _answer(growth: Growth, wish: Wish) -> Answer:
    state, groups, rank = growth.state, list[str](), tuple[float, ...]()
    room = True
    for number, asker in enumerate(wish.askers, start=1):
        if state.budget.is_spent or not isinstance(ask := asker(), Ask):
            break
        found = evaluate(state, ask, among=growth.existing(), weights={}) if room else None
        room = isinstance(found, Fits)
        if not isinstance(found, Fits) and not (found := growth.fit(ask, list(growth.coming))):
            if not wish.may_grow:
                break
            answers = list(growth.options(ask, wish.askers[number : number + LOOK_AHEAD]))
            if not (best := min((each for each in answers if isinstance(each, Option)), default=None)):
                return Answer(groups, rank, tuple(each for each in answers if isinstance(each, GroupVerdict)))
            rank = rank or (1, best.tier, best.urgency, best.waste)
            found = growth.fit(ask, [growth.add(best.group)])
        if not found:  # the budget ran out
            break
        growth.undo.enter_context(reserve(state, ask, found.fits[0], 0))
        groups.append(growth.coming.get(found.fits[0].node, ""))
        rank = rank or (0, found.tier)
    return Answer(groups, rank, ())
