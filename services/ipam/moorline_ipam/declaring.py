"""How applying or deleting a Subnet changes a ledger. Pure."""

from msgspec.structs import replace

from moorline_ipam.ledger import Ledger
from moorline_model import names
from moorline_model.addresses import AddressSet, union
from moorline_model.meta import ObjectMeta
from moorline_model.subnets import Subnet, merged, usable_in


def declare(ledger: Ledger, subnet: Subnet) -> Ledger:
    source, marks = subnet.metadata, {names.IMPLIED: "true"} if subnet.implied else {}
    subnet = Subnet(ObjectMeta(source.name, labels=source.labels, annotations=marks), spec=subnet.spec)
    subnets = {each.name: each for each in ledger.subnets}
    if subnet.implied and not subnets.get(subnet.name, subnet).implied:
        return ledger
    subnets[subnet.name] = merged(subnets.get(subnet.name, subnet), subnet) if subnet.implied else subnet
    spelled_out = [each for each in subnets.values() if not each.implied]
    left = (each.gateway_only() if any(s.overrides(each) for s in spelled_out) else each for each in subnets.values())
    return _with(ledger, {each.name: each for each in left if each})


def withdraw(ledger: Ledger, name: str) -> Ledger:
    return _with(ledger, {each.name: each for each in ledger.subnets if each.name != name})


def restore(ledger: Ledger, earlier: Ledger) -> Ledger:
    return _with(ledger, {each.name: each for each in earlier.subnets})


def lost(before: Ledger, after: Ledger, cluster: str) -> AddressSet:
    """The addresses that the cluster may be using, and that the change would put outside every Subnet it reaches."""

    def reached(ledger: Ledger) -> AddressSet:
        usable = usable_in(ledger.subnets)
        return union(usable[subnet.name] for subnet in ledger.subnets if subnet.reaches_cluster(cluster))

    return (reached(before) - reached(after)) & before.accounts[cluster].owned


def _with(ledger: Ledger, subnets: dict[str, Subnet]) -> Ledger:
    ordered = tuple(subnets[name] for name in sorted(subnets))
    return (
        ledger
        if ordered == ledger.subnets
        else replace(ledger, subnets=ordered, subnets_version=ledger.subnets_version + 1)
    )
