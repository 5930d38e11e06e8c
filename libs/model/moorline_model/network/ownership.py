"""Who owns an address: the one place that says which Subnet it belongs to, and whether it can be given at all."""

import functools
from collections.abc import Iterable

from moorline_model.codec import decode, encode
from moorline_model.network.addresses import AddressSet, Cidr, parse_address, union
from moorline_model.network.subnets import Subnet, excluded, usable_span


class AddressPlan:
    """The Subnets of one address space, taken together. It is shared, so its sets must not be changed.

    An address belongs to the most specific Subnet around it, so a wider one shares only what that hands out to anyone.
    Subnets with the same CIDR are peers, and an implied one keeps nothing from a wider one. No Subnet gives another's
    gateway, reservation, or first or last address.
    """

    def __init__(self, subnets: Iterable[Subnet]) -> None:
        self.subnets = {subnet.name: subnet for subnet in sorted(subnets, key=lambda subnet: subnet.name)}
        members = list(self.subnets.values())
        self.covered = AddressSet((each.cidr.first, each.cidr.last) for each in members)
        self.reserved = excluded(block for each in members for block in each.spec.reserved)
        self._roles = _roles(members)
        self._ranged = [each for each in members if each.governs or not each.only_reserves]
        ranged_blocks = AddressSet((each.cidr.first, each.cidr.last) for each in self._ranged)
        never = self.reserved | AddressSet.of(self._roles)
        narrower = _kept_by_narrower(members)
        self.usable: dict[str, AddressSet] = {}
        """By Subnet, what it hands out."""
        self.askable: dict[str, AddressSet] = {}
        """By Subnet, that and the excluded addresses, which a pod can ask for by number."""
        for subnet in members:
            own = AddressSet([usable_span(subnet.cidr)]) - never - narrower[subnet.cidr]
            only_a_reservation = subnet.only_reserves and not subnet.governs
            self.askable[subnet.name] = own - ranged_blocks if only_a_reservation else own
            self.usable[subnet.name] = subnet.usable() & own
        self.all_askable = union(self.askable.values())

    def role_of(self, address: int) -> str | None:
        """What the address is, if it is a gateway or the first or last of a block."""
        return self._roles.get(address)

    def owners(self, address: int) -> list[Subnet]:
        """The Subnets whose rules decide who gets the address. It is enough that one of them allows the pod."""
        around = [each for each in self.subnets.values() if address in self.askable[each.name]]
        return [each for each in around if address in self.usable[each.name]] or around

    def reached_by(self, cluster: str, *, askable: bool) -> AddressSet:
        sets = self.askable if askable else self.usable
        return union(sets[name] for name, subnet in self.subnets.items() if subnet.reaches_cluster(cluster))


def plan_of(subnets: Iterable[Subnet]) -> AddressPlan:
    return _plan(encode(tuple(subnets)))


@functools.lru_cache(maxsize=64)
def _plan(subnets: bytes) -> AddressPlan:
    return AddressPlan(decode(subnets, tuple[Subnet, ...]))


def _roles(subnets: list[Subnet]) -> dict[int, str]:
    roles = {}
    for subnet in subnets:
        if subnet.governs or not subnet.only_reserves:
            roles[subnet.cidr.first] = f"the network address of Subnet {subnet.name}"
            roles[subnet.cidr.last] = f"the last address of Subnet {subnet.name}"
    for subnet in subnets:
        if subnet.spec.gateway:
            roles[parse_address(subnet.spec.gateway)] = f"the gateway of Subnet {subnet.name}"
    return roles


def _kept_by_narrower(subnets: list[Subnet]) -> dict[Cidr, AddressSet]:
    """For each CIDR, what the Subnets strictly inside it keep for themselves. Two CIDRs are either apart or nested."""
    kept = {each.cidr: AddressSet([(each.cidr.first, each.cidr.last)]) for each in subnets if each.governs}
    for subnet in subnets:
        if subnet.governs and not subnet.is_restricted:
            kept[subnet.cidr] -= subnet.usable()
    inside: dict[Cidr, list[AddressSet]] = {each.cidr: [] for each in subnets}
    around: list[Cidr] = []
    for cidr in sorted(inside, key=lambda each: (each.first, each.prefix)):
        while around and around[-1].last < cidr.first:
            around.pop()
        if cidr in kept:
            for wider in around:
                inside[wider].append(kept[cidr])
        around.append(cidr)
    return {cidr: union(sets) for cidr, sets in inside.items()}
