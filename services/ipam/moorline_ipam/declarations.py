"""How applying or deleting a Subnet changes a ledger. Pure."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_ipam.ledger import Account, Ledger
from moorline_model import names
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.ownership import AddressPlan
from moorline_model.network.subnets import Subnet, merged


def enrolled(ledger: Ledger, clusters: Iterable[str]) -> Ledger:
    """With an account for each of the clusters."""
    return replace(ledger, accounts=dict.fromkeys(clusters, Account()) | ledger.accounts)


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

    return _gained(after.plan, before.plan, cluster) & before.accounts[cluster].owned


def with_subnets(ledger: Ledger, subnets: Iterable[Subnet], version: int) -> Ledger:
    """Each cluster has to report on the addresses that come within its reach."""
    changed = replace(ledger, subnets=tuple(sorted(subnets, key=lambda each: each.name)), subnets_version=version)
    before, after, accounts = ledger.plan, changed.plan, {}
    for name, account in ledger.accounts.items():
        unsurveyed = (account.unsurveyed | _gained(before, after, name)) & after.reached_by(name, askable=True)
        accounts[name] = replace(account, unsurveyed=unsurveyed)
    return replace(changed, accounts=accounts)


def _gained(before: AddressPlan, after: AddressPlan, cluster: str) -> AddressSet:
    """What the cluster can hand out, or can be asked for, only afterwards."""
    return union(
        after.reached_by(cluster, askable=askable) - before.reached_by(cluster, askable=askable)
        for askable in (False, True)
    )


def _with(ledger: Ledger, subnets: dict[str, Subnet]) -> Ledger:
    if subnets == {each.name: each for each in ledger.subnets}:
        return ledger
    return with_subnets(ledger, subnets.values(), ledger.subnets_version + 1)
