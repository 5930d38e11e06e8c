"""`plan`: the engine in a loop over pods, on clusters that exist only as objects."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorline_model.api.reports import GroupVerdict, Holdings, PodReport, ScaleUpStatus
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.verdicts import Invalid, Unschedulable, blocked, combine
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.framework import scores
from moorline_scheduling.framework.runtime import Feasible, evaluate, reserve
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature
from moorline_scheduling.scale_up.estimator import LOOK_AHEAD, Estimator, ExpansionOption

_Fitting = tuple[Estimator, ResolvedPod, Feasible]


def plan(
    clusters: Sequence[Estimator],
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
        asks = [(cluster, _resolved(pod, cluster.state, states)) for cluster in clusters]
        askable = [(cluster, resolved) for cluster, resolved in asks if isinstance(resolved, ResolvedPod)]
        fitting: list[_Fitting] = []
        verdicts = [resolved for _, resolved in asks if not isinstance(resolved, ResolvedPod)]
        for cluster, resolved in askable:
            outcome = evaluate(
                cluster.state, resolved, limit=None if feasible else 1, among=cluster.existing(), weights=weights
            )
            if isinstance(outcome, Feasible):
                fitting.append((cluster, resolved, outcome))
            else:
                verdicts.append(outcome)
        report = _place(fitting, turn) if fitting else _grow(pods, askable, combine(verdicts), turn)
        if feasible:
            nodes = sorted(f"{cluster.state.name}/{fit.node}" for cluster, _, found in fitting for fit in found.fits)
            report = replace(report, feasible_nodes=tuple(nodes))
        yield report


def _grow(
    pods: list[Pod], asks: list[tuple[Estimator, ResolvedPod]], verdict: Unschedulable | Invalid, turn: int
) -> PodReport:
    """Packs the pod whose turn it is onto a node that is already to be added, or adds one, in one cluster."""

    def on(cluster: Estimator, resolved: ResolvedPod, nodes: list[str]) -> list[_Fitting]:
        return [(cluster, resolved, found)] if (found := cluster.fit(resolved, nodes)) else []

    pod = pods[turn - 1]
    if isinstance(verdict, Invalid) or not any(cluster.has_groups for cluster, _ in asks):
        return verdict.report(*pod.key)
    fitting = [found for cluster, resolved in asks for found in on(cluster, resolved, list(cluster.coming))]
    if not fitting:
        shape = pod_signature(pod)
        alike = list(itertools.takewhile(lambda other: pod_signature(other) == shape, pods[turn : turn + LOOK_AHEAD]))
        answers = [
            (cluster, resolved, answer)
            for cluster, resolved in asks
            for answer in cluster.options(resolved, [functools.partial(cluster.state.resolve, each) for each in alike])
        ]
        options = [
            (answer, cluster, resolved) for cluster, resolved, answer in answers if isinstance(answer, ExpansionOption)
        ]
        if not options:
            verdicts = tuple(answer for _, _, answer in answers if isinstance(answer, GroupVerdict))
            return verdict.report(*pod.key, ScaleUpStatus(verdicts=verdicts))
        best, cluster, resolved = min(options, key=lambda each: each[0])
        fitting = on(cluster, resolved, [cluster.add(best.group)])
    placed = _place(fitting, turn)
    group = next(cluster.coming[placed.node or ""] for cluster, _, _ in fitting if cluster.state.name == placed.cluster)
    report = verdict.report(*pod.key, ScaleUpStatus(placed.cluster, group))
    return replace(report, devices=placed.devices, attachments=placed.attachments)


def _resolved(pod: Pod, state: ClusterState, clusters: Sequence[ClusterState]) -> ResolvedPod | Unschedulable | Invalid:
    """A claim is fleet-wide: once one cluster has allocated it, no other may."""
    resolved = state.resolve(pod)
    for asked in resolved.claims if isinstance(resolved, ResolvedPod) else ():
        copies = (other.objects(ResourceClaim).get(asked.claim.key) for other in clusters)
        if not asked.claim.status.allocation and any(copy and copy.status.allocation for copy in copies):
            return blocked("claim-elsewhere", asked.claim.name, int(state.table.live.sum()))
    return resolved


def _place(fitting: list[_Fitting], turn: int) -> PodReport:
    cluster, resolved, found = min(fitting, key=lambda each: (each[2].tier, -each[2].fits[0].score))
    state = cluster.state
    with reserve(state, resolved, found.fits[0], now=turn) as reservation:
        for claim in reservation.claims:
            state.put(claim)
        reservation.commit()
    held, pod = Holdings.of(reservation.claims), resolved.pod
    return PodReport(
        pod.namespace,
        pod.name,
        "placed",
        state.name,
        reservation.node,
        devices=held.devices,
        attachments=held.attachments,
    )
