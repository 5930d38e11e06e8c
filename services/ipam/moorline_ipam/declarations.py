"""Works out how applying or deleting a Subnet changes a ledger. It does no I/O."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from moorline_ipam.ledger import Account, Ledger
from moorline_model import names
from moorline_model.codec import encode
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.cidr_index import CidrIndex
from moorline_model.network.ownership import AddressPlan
from moorline_model.network.subnets import Subnet, merged
from moorline_model.network.vlan_pools import VlanPool

_MAX_DECLARED_BYTES = 4 << 20
"""Of one network's Subnets. They travel in every full report."""


def enrolled(ledger: Ledger, clusters: Iterable[str]) -> Ledger:
    """Returns the ledger with an account for each of the clusters."""
    return replace(ledger, accounts=dict.fromkeys(clusters, Account()) | ledger.accounts)


def declare(ledger: Ledger, *declared: Subnet) -> Ledger:
    """Returns the ledger with the Subnets added or updated. An explicit one overrides the implied ones it overlaps."""
    subnets = _by_name(ledger.subnets)
    for subnet in map(_as_stored, declared):
        earlier = subnets.get(subnet.name, subnet)
        if not subnet.implied:
            subnets[subnet.name] = subnet
        elif earlier.implied:
            subnets[subnet.name] = merged(earlier, subnet)
    if implied := [subnet for subnet in subnets.values() if subnet.implied]:
        explicit = CidrIndex((subnet.cidr, subnet) for subnet in subnets.values() if not subnet.implied)
        for subnet in implied:
            if any(other.overrides(subnet) for other in explicit.overlapping(subnet.cidr)):
                del subnets[subnet.name]
                if reservation := subnet.gateway_only():
                    subnets[subnet.name] = reservation
    return _update_subnets(ledger, subnets.values())


def too_large(before: int, after: int) -> str | None:
    """Returns the problem if a change from one size of a network's Subnets to the other is not allowed."""
    if after <= max(_MAX_DECLARED_BYTES, before):
        return None
    return f"the Subnets of its network would have {after:,} bytes, and can have {_MAX_DECLARED_BYTES >> 20} MiB"


def overflowing(existing: Sequence[Subnet], declared: Sequence[Subnet]) -> list[str | None]:
    """Returns for each declared Subnet the problem, if there is no room for it after those before it."""
    stored = _by_name(existing)
    total = len(encode(existing))
    problems = []
    for subnet in map(_as_stored, declared):
        replaced = len(encode(stored[subnet.name])) if subnet.name in stored else -len(",")
        grown = total + len(encode(subnet)) - replaced
        problems.append(too_large(total, grown))
        if problems[-1] is None:
            stored[subnet.name] = subnet
            total = grown
    return problems


def _as_stored(subnet: Subnet) -> Subnet:
    annotations = {names.IMPLIED: "true"} if subnet.implied else {}
    return Subnet(ObjectMeta(subnet.name, labels=subnet.metadata.labels, annotations=annotations), spec=subnet.spec)


def withdraw(ledger: Ledger, *withdrawn: str) -> Ledger:
    gone = set(withdrawn)
    return _update_subnets(ledger, [subnet for subnet in ledger.subnets if subnet.name not in gone])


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
