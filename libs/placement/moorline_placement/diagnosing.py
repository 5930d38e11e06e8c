"""A closer look at a pod that does not fit: which nodes fail why, who is in the way, and whether that can pass."""

import itertools
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.addresses import AddressSet, union
from moorline_model.claims import ClaimState, ResourceClaim
from moorline_model.leases import lease_of
from moorline_model.obstacles import Obstacle, Occupant, link_of
from moorline_model.reports import GroupVerdict, Shortage
from moorline_model.shortages import SHORT_OF_ADDRESSES, Invalid, NoFit, readable
from moorline_placement.asks import Ask
from moorline_placement.devices.candidates import candidates
from moorline_placement.devices.demand import Way
from moorline_placement.engine import Blame, Fits, evaluate
from moorline_placement.growing import Growth, Option
from moorline_placement.residents import Resident
from moorline_placement.shapes import shape_for
from moorline_placement.state import ClusterState
from moorline_placement.verdicts import Refusal

_NODES_SHOWN, _OCCUPANTS_SHOWN = 3, 6
_MOST_LINKS = 256
_RESOURCES = ("insufficient-cpu", "insufficient-memory", "insufficient-resource", "too-many-pods")
_LINKS = ("vlan-taken", "parent-taken", "insufficient-bandwidth")
_DEVICES = ("insufficient-devices", "device-conflict")


class Diagnosis(NamedTuple):
    verdict: NoFit
    obstacles: tuple[Obstacle, ...]
    lasting: tuple[Shortage, ...]
    """What would still be short if the other pods were gone. With none, waiting can help."""
    addresses: dict[str, tuple[str, AddressSet]]
    """For each shortage of addresses, the address space and those that would do."""
    groups: tuple[GroupVerdict, ...] = ()


def diagnose(
    state: ClusterState, ask: Ask, fixtures: Container[str], growth: Callable[[ClusterState], Growth]
) -> Fits | Diagnosis | Invalid:
    """`fixtures` has the UIDs of the pods that come with their nodes, and so never make room."""
    blame: Blame = {}
    verdict = evaluate(state, ask, limit=_NODES_SHOWN, blame=blame)
    if not isinstance(verdict, NoFit):
        return verdict
    if verdict.shortages[0].code == "work-budget":
        return Diagnosis(verdict, tuple(map(Obstacle, verdict.shortages)), verdict.shortages, {})
    empty, alone, obstacles = state.emptied(fixtures), _unattached(ask), []
    for shortage in verdict.shortages:
        nodes = sorted(state.table.node(row).name for row in blame.get((shortage.code, shortage.what), ()))
        roomy = evaluate(empty, alone, limit=_NODES_SHOWN, among=nodes, weights={})
        worthwhile = [fit.node for fit in roomy.fits] if isinstance(roomy, Fits) else []
        found = _occupants(state, ask, shortage, worthwhile, fixtures)
        shown = tuple(dict.fromkeys([*worthwhile, *nodes]))[:_NODES_SHOWN]
        obstacles.append(Obstacle(shortage, shown, bool(worthwhile), tuple(dict.fromkeys(found))[:_OCCUPANTS_SHOWN]))
    if isinstance(without := evaluate(empty, alone, weights={}), Invalid):
        return without
    possible = isinstance(without, Fits) or any(isinstance(each, Option) for each in growth(empty).options(alone))
    lasting = without.shortages if isinstance(without, NoFit) and not possible else ()
    with state.book.bookmarked():
        groups = tuple(map(_group_verdict, growth(state.twin()).options(ask))) if growth(state).has_groups else ()
    return Diagnosis(verdict, tuple(obstacles), lasting, _addresses(state, ask, verdict), groups)


def _group_verdict(answer: Option | GroupVerdict) -> GroupVerdict:
    if isinstance(answer, GroupVerdict):
        return answer
    return GroupVerdict(answer.group, answer.cluster, "a new node would fit the pod", helps=True)


def _unattached(ask: Ask) -> Ask:
    """The pod as if it needed no company, and nobody had its claims."""
    spec = ask.pod.spec
    affinity = replace(spec.affinity, pod_affinity=replace(spec.affinity.pod_affinity, required=()))
    claims = tuple(each._replace(claim=replace(each.claim, status=ClaimState())) for each in ask.claims)
    return ask._replace(pod=replace(ask.pod, spec=replace(spec, affinity=affinity)), claims=claims)


def _addresses(state: ClusterState, ask: Ask, verdict: NoFit) -> dict[str, tuple[str, AddressSet]]:
    short = {each.what for each in verdict.shortages if each.code in SHORT_OF_ADDRESSES}
    needs = [need for need in shape_for(state, ask).demand.needs if need.what in short] if short else []
    return {need.what: (need.network, union(source.window for source in need.sources)) for need in needs}


def _occupants(
    state: ClusterState, ask: Ask, shortage: Shortage, nodes: list[str], fixtures: Container[str]
) -> Iterator[Occupant]:
    def pod(resident: Resident, holds: str) -> Occupant:
        return Occupant(state.name, resident.node, resident.namespace, resident.name, holds)

    code, what, residents = shortage.code, shortage.what, state.residents
    if code == "claim-in-use":
        yield from (o for a in ask.claims if a.claim.name == what for o in _consumers(state, a.claim, f"claim {what}"))
    elif code == "volume-in-use":
        yield from (pod(each, f"volume claim {what}") for each in residents.with_volume_claim(ask.pod.namespace, what))
    for node in nodes:
        here = [each for each in residents.on_node(node) if each.uid not in fixtures]
        if code in _RESOURCES:
            largest = sorted((each for each in here if each.requests.get(what)), key=lambda r: -r.requests[what])
            yield from (pod(each, _amount(what, each.requests[what])) for each in largest[:2])
        elif code == "host-port":
            yield from (pod(r, f"port {what}") for r in here if any(f"{p.port}/{p.protocol}" == what for p in r.ports))
        elif (code in _LINKS or code in _DEVICES) and _has_demand(state, ask):
            ways = [way for ways in shape_for(state, ask).demand.requests for way in ways]
            yield from (_on_links if code in _LINKS else _on_devices)(state, ways, node)


def _has_demand(state: ClusterState, ask: Ask) -> bool:
    """A pod that is refused before any node is looked at has none."""
    try:
        shape_for(state, ask)
    except Refusal:
        return False
    return True


def _amount(resource: str, amount: int) -> str:
    if resource == "pods":
        return "a pod slot"
    return f"{amount / 1000:g} CPU" if resource == "cpu" else f"{readable(resource, amount)} of {resource}"


def _on_links(state: ClusterState, ways: list[Way], node: str) -> Iterator[Occupant]:
    """Whoever has one of the VLAN ids, and where none is taken, whoever else uses one of the NICs."""
    row = state.table.rows[node]
    found = (c for way in ways for c in itertools.islice(candidates(state, way, row), _MOST_LINKS))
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
        ended = lease.pod_uid not in state.residents.by_uid
        yield Occupant.leasing(state.name, namespace, lease, link_of(each), ended=ended)


def _on_devices(state: ClusterState, ways: list[Way], node: str) -> Iterator[Occupant]:
    row = state.table.rows[node]
    wanted = {c.offer.id for way in ways if not way.interface for c in candidates(state, way, row)}
    for claim in state.objects(ResourceClaim).values():
        results = claim.status.allocation.devices.results if claim.status.allocation else ()
        if held := [r.device for r in results if r.driver != names.DRIVER and (r.driver, r.pool, r.device) in wanted]:
            yield from _consumers(state, claim, ", ".join(held))


def _consumers(state: ClusterState, claim: ResourceClaim, holds: str) -> Iterator[Occupant]:
    if lease := lease_of(claim):
        ended = lease.pod_uid not in state.residents.by_uid
        yield Occupant.leasing(state.name, claim.namespace, lease, holds, ended=ended)
        return
    for resident in filter(None, (state.residents.by_uid.get(each.uid) for each in claim.status.reserved_for)):
        yield Occupant(state.name, resident.node, resident.namespace, resident.name, holds)
