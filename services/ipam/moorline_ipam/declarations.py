"""Works out how applying or deleting a Subnet changes a ledger. It does no I/O."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_ipam.ledger import Account, Ledger
from moorline_model import names
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.ownership import AddressPlan
from moorline_model.network.subnets import Subnet, merged
from moorline_model.network.vlan_pools import VlanPool


def enrolled(ledger: Ledger, clusters: Iterable[str]) -> Ledger:
    """Returns the ledger with an account for each of the clusters."""
    return replace(ledger, accounts=dict.fromkeys(clusters, Account()) | ledger.accounts)


def declare(ledger: Ledger, subnet: Subnet) -> Ledger:
    """Returns the ledger with the Subnet added or updated. An explicit one overrides the implied ones it overlaps."""
    annotations = {names.IMPLIED: "true"} if subnet.implied else {}
    subnet = Subnet(ObjectMeta(subnet.name, labels=subnet.metadata.labels, annotations=annotations), spec=subnet.spec)
    subnets = _by_name(ledger.subnets)
    earlier = subnets.get(subnet.name, subnet)
    if subnet.implied and not earlier.implied:
        return ledger
    subnets[subnet.name] = merged(earlier, subnet) if subnet.implied else subnet
    explicit = [candidate for candidate in subnets.values() if not candidate.implied]
    kept = []
    for candidate in subnets.values():
        if not any(other.overrides(candidate) for other in explicit):
            kept.append(candidate)
        elif reservation := candidate.gateway_only():
            kept.append(reservation)
    return _update_subnets(ledger, kept)


def withdraw(ledger: Ledger, name: str) -> Ledger:
    return _update_subnets(ledger, [subnet for subnet in ledger.subnets if subnet.name != name])


def with_vlan_pools(ledger: Ledger, pools: Iterable[VlanPool]) -> Ledger:
    """Returns the ledger with these VlanPools, under the Subnets' next version."""
    in_order = tuple(sorted(pools, key=lambda pool: pool.name))
    return replace(ledger, vlan_pools=in_order, subnets_version=ledger.subnets_version + 1)


def restore(ledger: Ledger, earlier: Ledger) -> Ledger:
    return _update_subnets(ledger, earlier.subnets)


def lost(before: Ledger, after: Ledger, cluster: str) -> AddressSet:
    """Returns the addresses that the cluster may be using, and that the change puts outside every Subnet it reaches."""
    return _gained(after.plan, before.plan, cluster) & before.accounts[cluster].owned


def with_subnets(ledger: Ledger, subnets: Iterable[Subnet], version: int) -> Ledger:
    """Returns the ledger with these Subnets. Each cluster has to report on the addresses that come within its reach."""
    changed = replace(ledger, subnets=tuple(sorted(subnets, key=lambda subnet: subnet.name)), subnets_version=version)
    before = ledger.plan
    after = changed.plan
    accounts = {}
    for name, account in ledger.accounts.items():
        unsurveyed = (account.unsurveyed | _gained(before, after, name)) & after.reached_by(name, askable=True)
        accounts[name] = replace(account, unsurveyed=unsurveyed)
    return replace(changed, accounts=accounts)


def _gained(before: AddressPlan, after: AddressPlan, cluster: str) -> AddressSet:
    """Returns the addresses that the cluster can hand out, or be asked for, under `after` but not under `before`."""
    return union(
        after.reached_by(cluster, askable=askable) - before.reached_by(cluster, askable=askable)
        for askable in (False, True)
    )


def _update_subnets(ledger: Ledger, subnets: Iterable[Subnet]) -> Ledger:
    """Returns the ledger with these Subnets under the next version, or unchanged if it already has just these."""
    by_name = _by_name(subnets)
    if by_name == _by_name(ledger.subnets):
        return ledger
    return with_subnets(ledger, by_name.values(), ledger.subnets_version + 1)


def _by_name(subnets: Iterable[Subnet]) -> dict[str, Subnet]:
    return {subnet.name: subnet for subnet in subnets}
