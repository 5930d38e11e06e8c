"""Who owns an address: the one place that says which Subnet it belongs to, and whether it can be given at all."""

from collections import OrderedDict
from collections.abc import Iterable

from moorline_model.codec import encode
from moorline_model.network.addresses import AddressSet, Cidr, parse_address, union
from moorline_model.network.cidr_index import CidrIndex
from moorline_model.network.subnets import Subnet, excluded, usable_span

_PLANS: OrderedDict[bytes, "AddressPlan"] = OrderedDict()
"""The latest plans, by the JSON of their Subnets. A plan takes about twenty times the memory of that."""
_FEWEST_PLANS, _MOST_PLANS, _MOST_PLAN_BYTES = 3, 256, 1 << 20


class AddressPlan:
    """The Subnets of one address space, taken together. It is shared, so its sets must not be changed.

    An address belongs to the most specific Subnet around it, so a wider one shares only what that hands out to anyone.
    Subnets with the same CIDR are peers, and an implied one keeps nothing from a wider one. No Subnet gives another's
    gateway, reservation, or first or last address.
    """

    def __init__(self, subnets: Iterable[Subnet]) -> None:
        self.subnets = {subnet.name: subnet for subnet in sorted(subnets, key=lambda subnet: subnet.name)}
        members = list(self.subnets.values())
        self.covered = AddressSet((member.cidr.first, member.cidr.last) for member in members)
        self.reserved = excluded(block for member in members for block in member.spec.reserved)
        self._roles = _roles(members)
        ranged = [member for member in members if member.governs or not member.only_reserves]
        ranged_blocks = AddressSet((member.cidr.first, member.cidr.last) for member in ranged)
        withheld = self.reserved | AddressSet.of(self._roles)
        kept_by_narrower = _kept_by_narrower(members)
        self.usable: dict[str, AddressSet] = {}
        """The addresses that each Subnet hands out, by its name."""
        self.askable: dict[str, AddressSet] = {}
        """The addresses that a pod can ask each Subnet for by number: the usable ones and the excluded ones."""
        for subnet in members:
            owned = AddressSet([usable_span(subnet.cidr)]) - withheld - kept_by_narrower[subnet.cidr]
            only_a_reservation = subnet.only_reserves and not subnet.governs
            self.askable[subnet.name] = owned - ranged_blocks if only_a_reservation else owned
            self.usable[subnet.name] = subnet.usable() & owned
        self.all_askable = union(self.askable.values())
        self.all_usable = union(self.usable.values())
        self.limiting = [member for member in members if member.spec.max_per_namespace]
        """The Subnets that limit what a namespace may have."""
        self._index = CidrIndex((member.cidr, member.name) for member in members)
        self._names_clusters = any(member.spec.clusters for member in members)
        self._reached: dict[tuple[str, bool], AddressSet] = {}

    def overlapping(self, cidr: Cidr) -> list[Subnet]:
        """Returns the Subnets that share addresses with the block, in the order of their names."""
        return [self.subnets[name] for name in sorted(self._index.overlapping(cidr))]

    def role_of(self, address: int) -> str | None:
        """Describes the address if it is a gateway, or the first or last of a block."""
        return self._roles.get(address)

    def owners(self, address: int) -> list[Subnet]:
        """Returns the Subnets whose rules decide who gets the address. It is enough that one allows the pod."""
        around = (self.subnets[name] for name in sorted(self._index.around(address)))
        candidates = [subnet for subnet in around if address in self.askable[subnet.name]]
        return [subnet for subnet in candidates if address in self.usable[subnet.name]] or candidates

    def reached_by(self, cluster: str, *, askable: bool) -> AddressSet:
        """Returns the usable addresses, or the askable ones, of the Subnets that reach the cluster."""
        if not self._names_clusters:
            return self.all_askable if askable else self.all_usable
        if (cluster, askable) not in self._reached:
            sets = self.askable if askable else self.usable
            reaching = (name for name, subnet in self.subnets.items() if subnet.reaches_cluster(cluster))
            self._reached[cluster, askable] = union(sets[name] for name in reaching)
        return self._reached[cluster, askable]


def plan_of(subnets: Iterable[Subnet]) -> AddressPlan:
    """Returns the plan of the Subnets. Equal Subnets share one cached plan."""
    key = encode(members := tuple(subnets))
    if key in _PLANS:
        _PLANS.move_to_end(key)
        return _PLANS[key]
    plan = _PLANS[key] = AddressPlan(members)
    while len(_PLANS) > _MOST_PLANS or (len(_PLANS) > _FEWEST_PLANS and sum(map(len, _PLANS)) > _MOST_PLAN_BYTES):
        _PLANS.popitem(last=False)
    return plan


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
    """Returns, for each CIDR, what the Subnets strictly inside it keep for themselves. CIDRs are apart or nested."""
    kept = {subnet.cidr: AddressSet([(subnet.cidr.first, subnet.cidr.last)]) for subnet in subnets if subnet.governs}
    for subnet in subnets:
        if subnet.governs and not subnet.is_restricted:
            kept[subnet.cidr] -= subnet.usable()
    inside: dict[Cidr, list[AddressSet]] = {subnet.cidr: [] for subnet in subnets}
    enclosing: list[Cidr] = []
    for cidr in sorted(inside, key=lambda cidr: (cidr.first, cidr.prefix)):
        while enclosing and enclosing[-1].last < cidr.first:
            enclosing.pop()
        if cidr in kept:
            for wider in enclosing:
                inside[wider].append(kept[cidr])
        enclosing.append(cidr)
    return {cidr: union(sets) for cidr, sets in inside.items()}
