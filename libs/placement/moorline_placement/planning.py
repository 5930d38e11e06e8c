"""`plan`: the engine in a loop over pods, on clusters that exist only as objects."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorline_model.claims import ResourceClaim
from moorline_model.pods import Pod
from moorline_model.reports import GroupVerdict, Holdings, Outlook, PodReport
from moorline_model.shortages import Invalid, NoFit, blocked, combine
from moorline_placement import scores
from moorline_placement.asks import Ask, shape_of
from moorline_placement.engine import Fits, evaluate, reserve
from moorline_placement.growing import LOOK_AHEAD, Growth, Option
from moorline_placement.state import ClusterState

_Fitting = tuple[Growth, Ask, Fits]


def plan(
    clusters: Sequence[Growth],
    pods: Iterable[Pod],
    *,
    feasible: bool = False,
    weights: Mapping[str, float] = scores.DEFAULT_WEIGHTS,
) -> Iterator[PodReport]:
    """Places each pod in turn, changing the clusters. Ties go to the first cluster and node by name."""
    clusters = sorted(clusters, key=lambda each: each.state.name)
    states = [each.state for each in clusters]
    pods = list(pods)
    for turn, pod in enumerate(pods, start=1):
        asks = [(cluster, _ask(pod, cluster.state, states)) for cluster in clusters]
        askable = [(cluster, ask) for cluster, ask in asks if isinstance(ask, Ask)]
        fitting: list[_Fitting] = []
        verdicts = [ask for _, ask in asks if not isinstance(ask, Ask)]
        for cluster, ask in askable:
            outcome = evaluate(
                cluster.state, ask, limit=None if feasible else 1, among=cluster.existing(), weights=weights
            )
            if isinstance(outcome, Fits):
                fitting.append((cluster, ask, outcome))
            else:
                verdicts.append(outcome)
        report = _place(fitting, turn) if fitting else _grow(pods, askable, combine(verdicts), turn)
        if feasible:
            nodes = sorted(f"{cluster.state.name}/{fit.node}" for cluster, _, found in fitting for fit in found.fits)
            report = replace(report, feasible_nodes=tuple(nodes))
        yield report


def _grow(pods: list[Pod], asks: list[tuple[Growth, Ask]], verdict: NoFit | Invalid, turn: int) -> PodReport:
    """Packs the pod whose turn it is onto a node that is already to be added, or adds one, in one cluster."""

    def on(cluster: Growth, ask: Ask, nodes: list[str]) -> list[_Fitting]:
        return [(cluster, ask, found)] if (found := cluster.fit(ask, nodes)) else []

    pod = pods[turn - 1]
    if isinstance(verdict, Invalid) or not any(cluster.has_groups for cluster, _ in asks):
        return verdict.report(*pod.key)
    fitting = [found for cluster, ask in asks for found in on(cluster, ask, list(cluster.coming))]
    if not fitting:
        shape = shape_of(pod)
        alike = list(itertools.takewhile(lambda other: shape_of(other) == shape, pods[turn : turn + LOOK_AHEAD]))
        answers = [
            (cluster, ask, answer)
            for cluster, ask in asks
            for answer in cluster.options(ask, [functools.partial(cluster.state.resolve, each) for each in alike])
        ]
        options = [(answer, cluster, ask) for cluster, ask, answer in answers if isinstance(answer, Option)]
        if not options:
            verdicts = tuple(answer for _, _, answer in answers if isinstance(answer, GroupVerdict))
            return verdict.report(*pod.key, Outlook(verdicts=verdicts))
        best, cluster, ask = min(options, key=lambda each: each[0])
        fitting = on(cluster, ask, [cluster.add(best.group)])
    placed = _place(fitting, turn)
    group = next(cluster.coming[placed.node or ""] for cluster, _, _ in fitting if cluster.state.name == placed.cluster)
    report = verdict.report(*pod.key, Outlook(placed.cluster, group))
    return replace(report, devices=placed.devices, attachments=placed.attachments)


def _ask(pod: Pod, state: ClusterState, clusters: Sequence[ClusterState]) -> Ask | NoFit | Invalid:
    """A claim is fleet-wide: once one cluster has allocated it, no other may."""
    ask = state.resolve(pod)
    for asked in ask.claims if isinstance(ask, Ask) else ():
        copies = (other.objects(ResourceClaim).get(asked.claim.key) for other in clusters)
        if not asked.claim.status.allocation and any(copy and copy.status.allocation for copy in copies):
            return blocked("claim-elsewhere", asked.claim.name, int(state.table.live.sum()))
    return ask


def _place(fitting: list[_Fitting], turn: int) -> PodReport:
    cluster, ask, found = min(fitting, key=lambda each: (each[2].tier, -each[2].fits[0].score))
    state = cluster.state
    with reserve(state, ask, found.fits[0], now=turn) as reservation:
        for claim in reservation.claims:
            state.put(claim)
        reservation.commit()
    held, pod = Holdings.of(reservation.claims), ask.pod
    return PodReport(
        pod.namespace,
        pod.name,
        "placed",
        state.name,
        reservation.node,
        devices=held.devices,
        attachments=held.attachments,
    )
