"""`plan`: the engine in a loop over pods, on clusters that exist only as objects.

The order of pods, the choice of cluster and the choice of node group are those of the running fleet.
"""

import functools
import itertools
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.api.reports import Holdings, PodReport, VictimReport, unplaced_report
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import NodeRequirement, NodeSelector, NodeSelectorTerm
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import UNDECLARED, ReasonCode
from moorline_model.reasons.verdicts import (
    GroupVerdict,
    ScaleUpStatus,
    Unschedulable,
    Verdict,
    codes_of,
    combine,
    may_need_new_node,
)
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import OVER_BUDGET, evaluate, reserve
from moorline_scheduling.fleet.choice import claim_conflict, cluster_to_grow
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.plan_fleet import FleetRules
from moorline_scheduling.plan_memory import PlanMemory, Shape
from moorline_scheduling.plugins import DEFAULT_WEIGHTS, REGISTRY
from moorline_scheduling.preemption.eligibility import Eligibility, preempts_below
from moorline_scheduling.preemption.search import Preemption, carry_out, find_preemption
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue
from moorline_scheduling.resolved_pod import ResolvedPod, pod_signature
from moorline_scheduling.scale_up.estimator import LOOK_AHEAD, Estimator, ExpansionOption

_NOT_FOR_THIS_NODE = {ReasonCode.TAINT, ReasonCode.NODE_AFFINITY, ReasonCode.VOLUME_UNBOUND, *UNDECLARED}
"""The DaemonSet does not select the node, or the files lack what would tell."""
_OWNERS_OF_EQUAL_PODS = {"ReplicaSet", "Deployment", "Job"}
"""They keep no addresses for any one of their pods."""


class _Answer(NamedTuple):
    """One cluster's answer about one pod."""

    resolved: ResolvedPod | None
    outcome: Feasible | Verdict


def plan(
    clusters: Sequence[Estimator],
    pods: Sequence[Pod],
    *,
    feasible: bool = False,
    weights: Mapping[str, float] = DEFAULT_WEIGHTS,
    fleet: FleetRules | None = None,
) -> list[PodReport]:
    """Places the pods by priority and then in the order given, changing the clusters. Reports in the order given.

    With `fleet`, each pod goes to the cluster that the hub would give it.
    """
    queue: SchedulingQueue[int] = SchedulingQueue(now=float, wake_events=REGISTRY.wake_events)
    for number, pod in enumerate(pods):
        queue.add(number, priority=pod.spec.priority, created=number)
    order = [queued.key for queued in queue.pop(len(pods))]
    ordered = [pods[number] for number in order]
    planner = _Planner(clusters, weights, feasible=feasible)
    reports = {}
    for turn, number in enumerate(order, start=1):
        pod = pods[number]
        closed = fleet.closed_to(pod) if fleet else {}
        report = reports[number] = planner.place(pod, closed, behind=ordered[turn : turn + LOOK_AHEAD], now=turn)
        if fleet and report.cluster:
            fleet.note_placed(pod, report.cluster)
    return [reports[number] for number in range(len(pods))]


class _Planner:
    def __init__(self, clusters: Sequence[Estimator], weights: Mapping[str, float], *, feasible: bool) -> None:
        self._clusters = {cluster.state.name: cluster for cluster in sorted(clusters, key=lambda one: one.state.name)}
        self._claims = {name: cluster.state.objects(ResourceClaim) for name, cluster in self._clusters.items()}
        self._weights = weights
        self._list_feasible = feasible
        self._memory = PlanMemory(self._clusters)

    def place(self, pod: Pod, closed: Mapping[str, Verdict], behind: Sequence[Pod], now: float) -> PodReport:
        """Places one pod on a node that has room, or else in the place of lesser pods, or else on a new node."""
        is_alone = self._list_feasible or self._is_unique(pod)
        shape = Shape(self._clusters) if is_alone else self._memory.of(pod_signature(pod))
        if shape.refusal and shape.refusal[0] == closed:
            return replace(shape.refusal[1], name=pod.name)
        ask = functools.cache(lambda name: self._ask(pod, name, closed.get(name)))
        if best := shape.best_cluster(closed.keys(), lambda name: ask(name).outcome):
            report = self._bind(best, ask(best), now)
        else:
            report = self._make_room(pod, {name: ask(name) for name in self._clusters}, behind, now)
        if report.state != "placed":
            shape.refusal = closed, report
        if not self._list_feasible:
            return report
        outcomes = {name: ask(name).outcome for name in self._clusters if name not in closed}
        nodes = (
            f"{name}/{fit.node}" for name, one in outcomes.items() if isinstance(one, Feasible) for fit in one.fits
        )
        return replace(report, feasible_nodes=tuple(sorted(nodes)))

    def _is_unique(self, pod: Pod) -> bool:
        """Returns whether a pod with the same signature might get other answers, for its claims or what it inherits."""
        if pod.status.resource_claim_statuses:
            return True
        if (name := pod.networks_claim) and any((pod.namespace, name) in claims for claims in self._claims.values()):
            return True
        return any(owner.kind not in _OWNERS_OF_EQUAL_PODS for owner in pod.metadata.owner_references)

    def _ask(self, pod: Pod, name: str, closed: Verdict | None) -> _Answer:
        """Of a tie to another cluster and the claim that causes it, the claim is named."""
        if closed and ReasonCode.TIED_ELSEWHERE not in codes_of(closed):
            return _Answer(None, closed)
        cluster = self._clusters[name]
        state = cluster.state
        resolved = state.resolve(pod)
        if not isinstance(resolved, ResolvedPod):
            return _Answer(None, resolved)
        existing = (claim for _, _, claim in resolved.claims if claim.key in self._claims[name])
        held = [(claim.name, home) for claim in existing if (home := self._homes(claim.key))]
        conflict = claim_conflict(name, held, int(state.table.live.sum())) if held else None
        if objection := conflict or closed:
            return _Answer(None, objection)
        limit = None if self._list_feasible else 1
        among = cluster.existing_nodes()
        return _Answer(resolved, evaluate(state, resolved, limit=limit, among=among, weights=self._weights))

    def _homes(self, claim: Key) -> set[str]:
        """Returns the clusters in which a claim is allocated."""
        return {name for name, claims in self._claims.items() if claim in claims and claims[claim].status.allocation}

    def _bind(self, name: str, answer: _Answer, now: float) -> PodReport:
        assert answer.resolved
        assert isinstance(answer.outcome, Feasible)
        state = self._clusters[name].state
        reservation = reserve(state, answer.resolved, answer.outcome.fits[0], now)
        self._memory.note_placed(name)
        report = PodReport(*reservation.pod.key, state="placed", cluster=name, node=reservation.node)
        return _commit(state, reservation, report)

    def _make_room(self, pod: Pod, answers: dict[str, _Answer], behind: Sequence[Pod], now: float) -> PodReport:
        resolved = {name: answer.resolved for name, answer in answers.items() if answer.resolved}
        in_order = sorted(answers.values(), key=lambda answer: answer.resolved is not None)
        verdict = combine([outcome for _, outcome in in_order if not isinstance(outcome, Feasible)])
        preempting = self._preempt(resolved, now) if isinstance(verdict, Unschedulable) else None
        return preempting or self._grow(pod, resolved, verdict, behind, now)

    def _preempt(self, resolved: dict[str, ResolvedPod], now: float) -> PodReport | None:
        options: dict[str, Preemption] = {}
        for name, (pod, *_) in resolved.items():
            state = self._clusters[name].state
            if state.pods.has_any_below(below := preempts_below(pod)):
                resolve = functools.partial(state.resolve, pod)
                found = find_preemption(state, resolve, Eligibility(below=below), self._weights)
                if isinstance(found, Preemption):
                    options[name] = found
        if not options:
            return None
        name = min(options, key=lambda name: (options[name].feasible.tier, options[name].rank))
        state, chosen = self._clusters[name].state, options[name]
        reservation = carry_out(state, chosen, now)
        self._memory.note_freed()
        victims = tuple(sorted(VictimReport(one.namespace, one.name, one.node) for one in chosen.victims))
        report = PodReport(*reservation.pod.key, state="placed", cluster=name, node=reservation.node, victims=victims)
        return _commit(state, reservation, report)

    def _grow(
        self, pod: Pod, resolved: dict[str, ResolvedPod], verdict: Verdict, behind: Sequence[Pod], now: float
    ) -> PodReport:
        """Packs the pod onto a node that is to be added anyway, or adds one, in one cluster."""
        if not may_need_new_node(verdict):
            return unplaced_report(pod.key, verdict)
        options = {
            name: option for name in resolved if (option := self._clusters[name].upcoming_option(resolved[name]))
        }
        group_verdicts: list[GroupVerdict] = []
        if not options:
            for name, found in resolved.items():
                answer = self._best_option(self._clusters[name], found, behind)
                if isinstance(answer, ExpansionOption):
                    options[name] = answer
                else:
                    group_verdicts += answer
        if not options:
            return unplaced_report(pod.key, verdict, ScaleUpStatus(verdicts=tuple(group_verdicts)))
        name = cluster_to_grow({name: option.rank for name, option in options.items()})
        reservation = self._clusters[name].expand(options[name], resolved[name], now)
        self._memory.note_placed(name)
        if reservation is None:
            return unplaced_report(pod.key, OVER_BUDGET)
        report = unplaced_report(pod.key, verdict, ScaleUpStatus(name, options[name].group))
        return _commit(self._clusters[name].state, reservation, report)

    def _best_option(
        self, cluster: Estimator, resolved: ResolvedPod, behind: Sequence[Pod]
    ) -> ExpansionOption | tuple[GroupVerdict, ...]:
        if not cluster.has_groups:
            return ()
        signature = pod_signature(resolved.pod)
        similar = itertools.takewhile(lambda other: pod_signature(other) == signature, behind)
        return cluster.best_option(resolved, [functools.partial(cluster.state.resolve, other) for other in similar])


def start_daemons(cluster: Estimator, running: Container[tuple[Key, str]]) -> list[Pod]:
    """Gives each node the DaemonSet pods that it lacks, as their controller would. Returns those that have no room."""
    state = cluster.state
    crowded_out = []
    for pod, node in cluster.missing_daemons(running):
        if not isinstance(resolved := state.resolve(pod), ResolvedPod):
            continue
        outcome = evaluate(state, resolved, among=[node], weights={})
        if isinstance(outcome, Feasible):
            _make_lasting(state, reserve(state, resolved, outcome.fits[0], 0))
        elif isinstance(outcome, Unschedulable) and codes_of(outcome).isdisjoint(_NOT_FOR_THIS_NODE):
            crowded_out.append(_tied_to(pod, state.name, node))
    return crowded_out


def _tied_to(pod: Pod, cluster: str, node: str) -> Pod:
    term = NodeSelectorTerm(match_fields=(NodeRequirement("metadata.name", "In", (node,)),))
    node_affinity = replace(pod.spec.affinity.node_affinity, required=NodeSelector((term,)))
    spec = replace(pod.spec, affinity=replace(pod.spec.affinity, node_affinity=node_affinity))
    metadata = replace(pod.metadata, annotations=pod.metadata.annotations | {names.CLUSTERS: cluster})
    return replace(pod, metadata=metadata, spec=spec)


def _make_lasting(state: ClusterState, reservation: Reservation) -> None:
    for claim in reservation.claims:
        state.put(claim)
    reservation.commit()


def _commit(state: ClusterState, reservation: Reservation, report: PodReport) -> PodReport:
    """Makes a reservation lasting, and returns the report with what the pod holds."""
    _make_lasting(state, reservation)
    held = Holdings.of(reservation.claims)
    return replace(report, devices=held.devices, attachments=held.attachments)
