"""The hub's record of one address space."""

from collections.abc import Iterable

from msgspec import field

from moorline_common.messages import Share, SubnetReport
from moorline_model.codec import Record
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.grants import AddressRequest
from moorline_model.network.ownership import AddressPlan, plan_of
from moorline_model.network.subnets import Subnet


class Account(Record, frozen=True):
    """What one cluster last reported, and what it has been offered since."""

    number: int = 0
    held: AddressSet = field(default_factory=AddressSet)
    offered: AddressSet = field(default_factory=AddressSet)
    """Counts as the cluster's until it reports a higher number, after which it can no longer accept it."""
    used: AddressSet = field(default_factory=AddressSet)
    wants: tuple[AddressRequest, ...] = ()
    seen: float = 0
    stranded: AddressSet = field(default_factory=AddressSet)
    subnets_version: int = 0
    gateways: AddressSet = field(default_factory=AddressSet)
    unsurveyed: AddressSet = field(default_factory=AddressSet)
    """Newly within the cluster's reach. Nobody is granted these until it has reported what it holds among them."""

    @property
    def owned(self) -> AddressSet:
        return self.held | self.offered | self.used

    @property
    def free(self) -> AddressSet:
        return (self.held | self.offered) - self.used


class Ledger(Record, frozen=True):
    network: str = ""
    subnets: tuple[Subnet, ...] = ()
    subnets_version: int = 0
    accounts: dict[str, Account] = {}
    census: str = ""
    awaited: tuple[str, ...] = ()
    """While any cluster has yet to answer the census, nothing is granted."""

    retired: tuple[str, ...] = ()
    """The clusters whose own records still have grants that were taken from them."""

    @property
    def plan(self) -> AddressPlan:
        return plan_of(self.subnets)

    @property
    def grantable(self) -> AddressSet:
        """The addresses that no cluster owns, or might turn out to."""
        return self.plan.all_askable - union(each.owned | each.unsurveyed for each in self.accounts.values())

    def reports(self, awaited: Iterable[str] = ()) -> list[SubnetReport]:
        """`awaited` are the clusters that the whole hub waits for."""
        accounts = [(name, account, account.owned) for name, account in sorted(self.accounts.items())]
        plan, awaited, reports = self.plan, {*awaited, *self.awaited}, []
        for name, subnet in plan.subnets.items():
            usable = plan.usable[name]
            shares = tuple(
                Share(cluster, granted, (account.used & usable).size)
                for cluster, account, owned in accounts
                if (granted := (owned & usable).size)
            )
            granted, used = sum(share.granted for share in shares), sum(share.used for share in shares)
            held = sum((account.stranded & usable).size for _, account, _ in accounts)
            unheard = (cluster for cluster, account, _ in accounts if account.unsurveyed & plan.askable[name])
            counts = usable.size, granted, used, usable.size - used, held
            waiting_for = tuple(sorted(awaited.union(unheard)))
            reports.append(SubnetReport(name, str(subnet.cidr), self.network, *counts, shares, waiting_for))
        return reports
