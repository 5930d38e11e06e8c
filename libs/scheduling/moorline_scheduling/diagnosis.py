"""A closer look at a pod that does not fit: which nodes fail why, who is in the way, and whether that can pass."""

import itertools
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.api.reports import GroupVerdict, Shortage
from moorline_model.k8s.claims import ClaimState, ResourceClaim
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.leases import lease_of
from moorline_model.reasons.obstacles import Obstacle, Occupant, link_of
from moorline_model.reasons.verdicts import SHORT_OF_ADDRESSES, Invalid, Unschedulable, readable
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.candidates import candidates
from moorline_scheduling.dra.demand import SubRequest
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.runtime import Blame, Feasible, evaluate
from moorline_scheduling.framework.signatures import prepare
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.scale_up.estimator import Estimator, ExpansionOption

_NODES_SHOWN, _OCCUPANTS_SHOWN = 3, 6
_MOST_LINKS = 256
_RESOURCES = ("insufficient-cpu", "insufficient-memory", "insufficient-resource", "too-many-pods")
_LINKS = ("vlan-taken", "parent-taken", "insufficient-bandwidth")
_DEVICES = ("insufficient-devices", "device-conflict")


class Diagnosis(NamedTuple):
    verdict: Unschedulable
    obstacles: tuple[Obstacle, ...]
    lasting: tuple[Shortage, ...]
    """What would still be short if the other pods were gone. With none, waiting can help."""
    addresses: dict[str, tuple[str, AddressSet]]
    """For each shortage of addresses, the address space and those that would do."""
    groups: tuple[GroupVerdict, ...] = ()


def diagnose(
    state: ClusterState, resolved: ResolvedPod, fixtures: Container[str], growth: Callable[[ClusterState], Estimator]
) -> Feasible | Diagnosis | Invalid:
    """`fixtures` has the UIDs of the pods that come with their nodes, and so never make room."""
    blame: Blame = {}
    verdict = evaluate(state, resolved, limit=_NODES_SHOWN, blame=blame)
    if not isinstance(verdict, Unschedulable):
        return verdict
    if verdict.shortages[0].code == "work-budget":
        return Diagnosis(verdict, tuple(map(Obstacle, verdict.shortages)), verdict.shortages, {})
    empty, alone, obstacles = state.emptied(fixtures), _unattached(resolved), []
    for shortage in verdict.shortages:
        nodes = sorted(state.table.node(row).name for row in blame.get((shortage.code, shortage.what), ()))
        roomy = evaluate(empty, alone, limit=_NODES_SHOWN, among=nodes, weights={})
        worthwhile = [fit.node for fit in roomy.fits] if isinstance(roomy, Feasible) else []
        found = _occupants(state, resolved, shortage, worthwhile, fixtures)
        shown = tuple(dict.fromkeys([*worthwhile, *nodes]))[:_NODES_SHOWN]
        obstacles.append(Obstacle(shortage, shown, bool(worthwhile), tuple(dict.fromkeys(found))[:_OCCUPANTS_SHOWN]))
    if isinstance(without := evaluate(empty, alone, weights={}), Invalid):
        return without
    possible = isinstance(without, Feasible) or any(
        isinstance(each, ExpansionOption) for each in growth(empty).options(alone)
    )
    lasting = without.shortages if isinstance(without, Unschedulable) and not possible else ()
    with state.address_cache.bookmarked():
        groups = tuple(map(_group_verdict, growth(state.twin()).options(resolved))) if growth(state).has_groups else ()
    return Diagnosis(verdict, tuple(obstacles), lasting, _addresses(state, resolved, verdict), groups)


def _group_verdict(answer: ExpansionOption | GroupVerdict) -> GroupVerdict:
    if isinstance(answer, GroupVerdict):
        return answer
    return GroupVerdict(answer.group, answer.cluster, "a new node would fit the pod", helps=True)


def _unattached(resolved: ResolvedPod) -> ResolvedPod:
    """The pod as if it needed no company, and nobody had its claims."""
    spec = resolved.pod.spec
    affinity = replace(spec.affinity, pod_affinity=replace(spec.affinity.pod_affinity, required=()))
    claims = tuple(each._replace(claim=replace(each.claim, status=ClaimState())) for each in resolved.claims)
    return resolved._replace(pod=replace(resolved.pod, spec=replace(spec, affinity=affinity)), claims=claims)


def _addresses(state: ClusterState, resolved: ResolvedPod, verdict: Unschedulable) -> dict[str, tuple[str, AddressSet]]:
    short = {each.what for each in verdict.shortages if each.code in SHORT_OF_ADDRESSES}
    needs = [need for need in prepare(state, resolved).demand.needs if need.what in short] if short else []
    return {need.what: (need.network, union(source.window for source in need.sources)) for need in needs}


def _occupants(
    state: ClusterState, resolved: ResolvedPod, shortage: Shortage, nodes: list[str], fixtures: Container[str]
) -> Iterator[Occupant]:
    def pod(pod_info: PodInfo, holds: str) -> Occupant:
        return Occupant(state.name, pod_info.node, pod_info.namespace, pod_info.name, holds)

    code, what, pods = shortage.code, shortage.what, state.pods
    if code == "claim-in-use":
        yield from (
            o for a in resolved.claims if a.claim.name == what for o in _consumers(state, a.claim, f"claim {what}")
        )
    elif code == "volume-in-use":
        yield from (pod(each, f"volume claim {what}") for each in pods.with_volume_claim(resolved.pod.namespace, what))
    for node in nodes:
        here = [each for each in pods.on_node(node) if each.uid not in fixtures]
        if code in _RESOURCES:
            largest = sorted((each for each in here if each.requests.get(what)), key=lambda r: -r.requests[what])
            yield from (pod(each, _amount(what, each.requests[what])) for each in largest[:2])
        elif code == "host-port":
            yield from (pod(r, f"port {what}") for r in here if any(f"{p.port}/{p.protocol}" == what for p in r.ports))
        elif (code in _LINKS or code in _DEVICES) and _has_demand(state, resolved):
            alternatives = [
                subrequest for alternatives in prepare(state, resolved).demand.requests for subrequest in alternatives
            ]
            yield from (_on_links if code in _LINKS else _on_devices)(state, alternatives, node)


def _has_demand(state: ClusterState, resolved: ResolvedPod) -> bool:
    """A pod that is refused before any node is looked at has none."""
    try:
        prepare(state, resolved)
    except PodRejected:
        return False
    return True


def _amount(resource: str, amount: int) -> str:
    if resource == "pods":
        return "a pod slot"
    return f"{amount / 1000:g} CPU" if resource == "cpu" else f"{readable(resource, amount)} of {resource}"


def _on_links(state: ClusterState, alternatives: list[SubRequest], node: str) -> Iterator[Occupant]:
    """Whoever has one of the VLAN ids, and where none is taken, whoever else uses one of the NICs."""
    row = state.table.rows[node]
    found = (
        c for subrequest in alternatives for c in itertools.islice(candidates(state, subrequest, row), _MOST_LINKS)
    )
    links = {(each.link.parent, each.link.vlan) for each in found if each.link}
    attached = [
        (claim.namespace, lease, each)
        for claim in state.objects(ResourceClaim).values()
        if (lease := lease_of(claim)) and lease.node == node
        for each in lease.attachments
    ]
    parents = {parent for parent, _ in links}
    clashing = [a for a in attached if a[2].vlan and (a[2].parent, a[2].vlan) in links]
    for namespace, lease, each in clashing or [a for a in attached if a[2].parent in parents]:
        ended = lease.pod_uid not in state.pods.by_uid
        yield Occupant.leasing(state.name, namespace, lease, link_of(each), ended=ended)


def _on_devices(state: ClusterState, alternatives: list[SubRequest], node: str) -> Iterator[Occupant]:
    row = state.table.rows[node]
    wanted = {
        c.published.id
        for subrequest in alternatives
        if not subrequest.interface
        for c in candidates(state, subrequest, row)
    }
    for claim in state.objects(ResourceClaim).values():
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        if held := [r.device for r in results if r.driver != names.DRIVER and (r.driver, r.pool, r.device) in wanted]:
            yield from _consumers(state, claim, ", ".join(held))


def _consumers(state: ClusterState, claim: ResourceClaim, holds: str) -> Iterator[Occupant]:
    if lease := lease_of(claim):
        ended = lease.pod_uid not in state.pods.by_uid
        yield Occupant.leasing(state.name, claim.namespace, lease, holds, ended=ended)
        return
    for pod_info in filter(None, (state.pods.by_uid.get(each.uid) for each in claim.status.reserved_for)):
        yield Occupant(state.name, pod_info.node, pod_info.namespace, pod_info.name, holds)
