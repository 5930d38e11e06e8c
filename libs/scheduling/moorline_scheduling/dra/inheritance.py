"""Gives a pod's interfaces what its owners have kept from the pods before it.

An address stays with an interface whose range still has it, also if the interfaces have changed their names or order.
"""

import itertools
from collections.abc import Iterator

from msgspec.structs import replace

from moorline_model.codec import encode
from moorline_model.network.addresses import AddressSet
from moorline_model.network.allocations import HeldInterface
from moorline_model.network.devices import ALL_VLANS
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.network.needs import AddressNeed
from moorline_scheduling.network.vlans import ANY_PARENT
from moorline_scheduling.resolved_pod import Ownership

Requests = list[tuple[SubRequest, ...]]


def inherit(requests: Requests, ownership: Ownership) -> Requests:
    """Pairs requests with kept interfaces, the most alike first, and narrows their needs to the kept addresses."""
    pairs = [
        (max(_likeness(subrequest, held, ownership) for subrequest in alternatives), request, kept)
        for (request, alternatives), (kept, held) in itertools.product(enumerate(requests), enumerate(ownership.kept))
    ]
    heirs: dict[int, int] = {}
    for likeness, request, kept in sorted(pairs, key=lambda pair: pair[0], reverse=True):
        if likeness and request not in heirs and kept not in heirs.values():
            heirs[request] = kept
    return [
        tuple(_heir(subrequest, ownership.kept[heirs[request]], ownership) for subrequest in alternatives)
        if request in heirs
        else alternatives
        for request, alternatives in enumerate(requests)
    ]


def still_wanted(requests: Requests) -> Iterator[HeldInterface]:
    """Yields the kept interfaces that have an heir, each with only the addresses and the fixed MAC that this takes."""
    for alternatives in requests:
        if held := next((subrequest.kept for subrequest in alternatives if subrequest.kept), None):
            taken = {address for subrequest in alternatives for address in subrequest.kept_addresses}
            addresses = tuple(leased for leased in held.attachment.addresses if leased.number in taken)
            macs = {subrequest.interface.mac for subrequest in alternatives if subrequest.interface}
            fixed_mac = held.fixed_mac if held.fixed_mac in macs else None
            yield replace(held, attachment=replace(held.attachment, addresses=addresses), fixed_mac=fixed_mac)


def _likeness(subrequest: SubRequest, held: HeldInterface, ownership: Ownership) -> tuple[bool, ...]:
    """Returns an empty tuple if the sub-request cannot be the kept interface's heir."""
    interface, before = subrequest.interface, held.attachment
    if interface is None:
        return ()
    owner = ownership.of_interface(interface.name or "")
    is_its_claim = before.owner == owner != ownership.workload
    if before.owner != ownership.workload and not is_its_claim:
        return ()
    has_an_address = any(need.is_kept for need in _narrowed(subrequest.needs, held))
    has_its_name = interface.name == before.interface if interface.name else subrequest.name == before.request
    likeness = is_its_claim, has_an_address, has_its_name
    return likeness if any(likeness) else ()


def _heir(subrequest: SubRequest, held: HeldInterface, ownership: Ownership) -> SubRequest:
    if subrequest.interface is None:
        return subrequest
    heir = subrequest._replace(needs=_narrowed(subrequest.needs, held), kept=held)
    if not (subrequest.interface.picks_vlan and (vlan := held.attachment.vlan)):
        return heir
    heir = heir._replace(preferred_vlan=vlan, key=heir.key + encode((vlan, ownership.source is not None)))
    if not ownership.source:
        return heir
    all_others = frozenset(ALL_VLANS) - {vlan}  # the guest must stay on its VLAN
    return heir._replace(barred_vlans={ANY_PARENT: all_others})


def _narrowed(needs: tuple[AddressNeed, ...], held: HeldInterface) -> tuple[AddressNeed, ...]:
    """Returns the needs, each tied to a kept address if it can have one."""
    left = [leased.number for leased in held.attachment.addresses]
    narrowed = []
    for need in needs:
        candidates = left if held.any_network or need.network == held.attachment.network else []
        address = next((one for one in candidates if any(one in source.window for source in need.sources)), None)
        if address is None:
            narrowed.append(need)
            continue
        left.remove(address)
        narrowed.append(need.for_kept(AddressSet.of([address])))
    return tuple(narrowed)
