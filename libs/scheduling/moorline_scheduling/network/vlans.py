"""Keeps namespaces apart on VLANs: those that VlanPools reserve, and those that Moorline picks."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias

from moorline_model.k8s.claims import Selector
from moorline_model.network.cni import Interface
from moorline_model.network.devices import ALL_VLANS
from moorline_model.network.mentions import ANYONE, Mention, vlans_selected
from moorline_model.network.segments import UNTAGGED
from moorline_model.network.vlan_pools import VlanPool, wire_of
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.errors import PodRejected

Barred: TypeAlias = Mapping[str, frozenset[int]]
"""By parent, the VLAN ids that an interface may not get there. UNTAGGED stands for the NIC itself."""
ANY_PARENT = ""
"""The entry for the parents that have none of their own."""
_DEFAULT_VLAN = 1
"""A switch's ports are in it unless they are told otherwise."""
_ALL_VLANS = frozenset(ALL_VLANS)


class Tenant(NamedTuple):
    """A pod's namespace, and the VlanPools of its cluster."""

    namespace: str
    pools: tuple[VlanPool, ...]

    def obstacle_on(self, wires: Iterable[tuple[str, int]]) -> Shortage | None:
        """Returns why the namespace may not use a link of the host's that sends on these NICs with these ids."""
        for nic, vlan in wires:
            if pool := _reserved_for_others(self.pools, self.namespace, nic, on_nic=True).get(vlan):
                return Shortage(ReasonCode.VLAN_RESERVED, nodes=1, what=_in_pool(vlan, pool))
        return None


def barred_on(barred: Barred, parent: str) -> frozenset[int]:
    return barred.get(parent, barred.get(ANY_PARENT, frozenset()))


def barred_ids(
    interface: Interface, selectors: Iterable[Selector], tenant: Tenant, mentions: Iterable[Mention]
) -> Barred:
    """Returns the VLAN ids that the interface may not get.

    Raises PodRejected if the interface names an id that is reserved, or was picked, for another namespace.
    """
    namespace, pools = tenant
    others = [mention for mention in mentions if mention.namespace != namespace]
    picked = {mention.number for mention in others if mention.kind == "picked"}
    if not interface.picks_vlan and (vlan := interface.segment.vlan) in picked:
        raise PodRejected.pending(ReasonCode.VLAN_TAKEN, f"VLAN {vlan}, which was picked for another namespace,")
    selected = vlans_selected(selectors) if interface.picks_vlan else set()
    parent, named = wire_of(interface)
    parents = [parent] if parent else [ANY_PARENT, *{name for pool in pools for name in pool.spec.parents}]
    reserved = {name: _reserved_for_others(pools, namespace, name, on_nic=interface.needs_nic) for name in parents}
    takes_nic = interface.plugin == "host-device" and interface.needs_nic and not named
    _check_reserved(_ALL_VLANS if takes_nic else named or selected, reserved)
    if takes_nic:
        return {name: frozenset([UNTAGGED] if ids else []) for name, ids in reserved.items()}
    if parent != interface.parent or not interface.picks_vlan:
        reserved = {} if parent else reserved
    if not interface.picks_vlan:
        return {name: frozenset(ids) for name, ids in reserved.items()}
    unpickable = picked | ({_DEFAULT_VLAN, *_named_by(others, pools)} - selected)
    barred = {ANY_PARENT: frozenset(unpickable)}
    has_pools = any(namespace in pool.spec.namespaces for pool in pools)
    for name, ids in reserved.items():
        own = _own_ids(pools, namespace, name)
        outside_own = _ALL_VLANS - own - selected if own or (has_pools and not parent) else frozenset()
        barred[name] = outside_own.union(unpickable, ids)
    return barred


def _own_ids(pools: Iterable[VlanPool], namespace: str, parent: str) -> set[int]:
    return {vlan for pool in pools if namespace in pool.spec.namespaces and pool.covers(parent) for vlan in pool.ids()}


def _reserved_for_others(pools: Collection[VlanPool], namespace: str, parent: str, *, on_nic: bool) -> dict[int, str]:
    """Returns each id with its pool's name. A bridge or a VF may lead to any NIC, so there every pool counts."""
    own = _own_ids(pools, namespace, parent)
    foreign = (pool for pool in pools if namespace not in pool.spec.namespaces and (pool.covers(parent) or not on_nic))
    return {vlan: pool.name for pool in foreign for vlan in pool.ids() - own}


def _check_reserved(wanted: Collection[int], reserved: Mapping[str, dict[int, str]]) -> None:
    """Rejects the pod if one of the ids is reserved on every parent that it could get."""
    clashes = [ids.keys() & wanted for ids in reserved.values()]
    if all(clashes):
        vlan = min(clashes[0])
        pool = next(iter(reserved.values()))[vlan]
        raise PodRejected.pending(ReasonCode.VLAN_RESERVED, _in_pool(vlan, pool))


def _in_pool(vlan: int, pool: str) -> str:
    return f"VLAN {vlan}, in VlanPool {pool},"


def _named_by(mentions: Iterable[Mention], pools: Collection[VlanPool]) -> set[int]:
    """Returns the ids that configs name. A namespace cannot withhold an id from a pool by naming it."""
    entitled: dict[int, set[str]] = {}
    for pool in pools:
        for vlan in pool.ids():
            entitled.setdefault(vlan, {ANYONE}).update(pool.spec.namespaces)
    named = (mention for mention in mentions if mention.kind == "vlan")
    return {one.number for one in named if one.number not in entitled or one.namespace in entitled[one.number]}
