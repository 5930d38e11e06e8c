"""Finds out whether what keeps a pod waiting can pass, by trying the pod on the cluster without its workloads."""

from collections.abc import Callable, Container
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model.explain.findings import Obstacle
from moorline_model.k8s.claims import ClaimState
from moorline_model.network.addresses import AddressSet, union
from moorline_model.reasons.codes import SHORT_OF_ADDRESSES, ReasonCode
from moorline_model.reasons.verdicts import GroupVerdict, Invalid, Shortage, Unschedulable, codes_of
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.diagnosis.occupants import OccupantFinder
from moorline_scheduling.dra.demand import ClaimDemand, demand_of
from moorline_scheduling.engine import Blame, evaluate
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.scale_up.estimator import Estimator, ExpansionOption

_NODES_SHOWN = 3
_OCCUPANTS_SHOWN = 6


class Diagnosis(NamedTuple):
    verdict: Unschedulable
    obstacles: tuple[Obstacle, ...]
    lasting: tuple[Shortage, ...]
    """What would still be short if the other pods were gone. With none, waiting can help."""
    addresses: dict[str, tuple[str, AddressSet]]
    """For each shortage of addresses, the address space and those that would do."""
    groups: tuple[GroupVerdict, ...] = ()

    @staticmethod
    def unexamined(verdict: Unschedulable) -> "Diagnosis":
        """Returns the diagnosis for a verdict that no closer look can add to."""
        return Diagnosis(
            verdict=verdict, obstacles=tuple(map(Obstacle, verdict.shortages)), lasting=verdict.shortages, addresses={}
        )


def diagnose(
    state: ClusterState,
    resolved: ResolvedPod,
    daemon_pods: Container[str],
    estimator: Callable[[ClusterState], Estimator],
) -> Feasible | Diagnosis | Invalid:
    """Examines one pod. `daemon_pods` has the UIDs of the pods that come with their nodes, and so never make room."""
    blame: Blame = {}
    verdict = evaluate(state, resolved, limit=_NODES_SHOWN, blame=blame)
    if not isinstance(verdict, Unschedulable):
        return verdict
    if ReasonCode.WORK_BUDGET in codes_of(verdict):
        return Diagnosis.unexamined(verdict)
    empty = state.without_workloads(daemon_pods)
    alone = _independent(resolved)
    demand = _demand(state, resolved)
    occupants = OccupantFinder(state, resolved, demand, daemon_pods)
    needs = demand.needs if demand else []
    obstacles = []
    for shortage in verdict.shortages:
        nodes = sorted(state.table.node(row).name for row in blame.get((shortage.code, shortage.what), ()))
        if_empty = evaluate(empty, alone, limit=_NODES_SHOWN, among=nodes, weights={})
        worthwhile = [fit.node for fit in if_empty.fits] if isinstance(if_empty, Feasible) else []
        sources = (source for need in needs if need.what == shortage.what for source in need.sources)
        obstacle = Obstacle(
            shortage=shortage,
            nodes=tuple(dict.fromkeys([*worthwhile, *nodes]))[:_NODES_SHOWN],
            passing=bool(worthwhile),
            occupants=tuple(dict.fromkeys(occupants.find(shortage, worthwhile)))[:_OCCUPANTS_SHOWN],
            subnets=tuple(sorted({source.subnet.name for source in sources if source.subnet})),
        )
        obstacles.append(obstacle)
    if_empty = evaluate(empty, alone, weights={})
    if isinstance(if_empty, Invalid):
        return if_empty
    lasting = if_empty.shortages if isinstance(if_empty, Unschedulable) else ()
    if lasting and any(isinstance(answer, ExpansionOption) for answer in estimator(empty).new_node_options(alone)):
        lasting = ()
    short = {shortage.what for shortage in verdict.shortages if shortage.code in SHORT_OF_ADDRESSES}
    return Diagnosis(
        verdict=verdict,
        obstacles=tuple(obstacles),
        lasting=lasting,
        addresses={
            need.what: (need.network, union(source.window for source in need.sources))
            for need in needs
            if need.what in short
        },
        groups=tuple(_group_verdict(state.name, answer) for answer in estimator(state).new_node_options(resolved)),
    )


def _group_verdict(cluster: str, answer: ExpansionOption | GroupVerdict) -> GroupVerdict:
    if isinstance(answer, GroupVerdict):
        return answer
    return GroupVerdict(answer.group, cluster, "a new node would fit the pod", helps=True)


def _independent(resolved: ResolvedPod) -> ResolvedPod:
    """Returns the pod as if it had no required pod affinity, and nobody had its claims."""
    spec = resolved.pod.spec
    affinity = replace(spec.affinity, pod_affinity=replace(spec.affinity.pod_affinity, required=()))
    claims = tuple(entry._replace(claim=replace(entry.claim, status=ClaimState())) for entry in resolved.claims)
    return resolved._replace(pod=replace(resolved.pod, spec=replace(spec, affinity=affinity)), claims=claims)


def _demand(state: ClusterState, resolved: ResolvedPod) -> ClaimDemand | None:
    """Returns what the pod's claims ask for, or None if they are rejected before any node is looked at."""
    try:
        return demand_of(state, resolved)
    except PodRejected:
        return None
