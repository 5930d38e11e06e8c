"""The hub's record of one address space."""

import functools
from collections.abc import Iterable

from msgspec import field

from moorline_common.messages import Share, SubnetReport
from moorline_common.sites.pace import slowdown
from moorline_model.codec import Record
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.grants import AddressRequest
from moorline_model.network.ownership import AddressPlan, plan_of
from moorline_model.network.shares import Counts, combined, count_of
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool

_SILENT_AFTER_SECONDS = 10.0


class Account(Record, frozen=True, gc=True, dict=True):
    """What one cluster last reported, and what it has been offered since."""

    number: int = 0
    """The number of the grant that the cluster last reported."""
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
    kept: AddressSet = field(default_factory=AddressSet)
    shares: Counts = {}
    offered_shares: Counts = {}
    namespace_use: Counts = {}

    @property
    def owned_shares(self) -> Counts:
        return combined(max, self.shares, self.offered_shares, self.namespace_use)

    def owned_share(self, subnet: str, namespace: str) -> int:
        return max(count_of(one, subnet, namespace) for one in (self.shares, self.offered_shares, self.namespace_use))

    @functools.cached_property
    def owned(self) -> AddressSet:
        return self.held | self.offered | self.used

    @functools.cached_property
    def free(self) -> AddressSet:
        return (self.held | self.offered) - self.used


class Ledger(Record, frozen=True):
    network: str = ""
    subnets: tuple[Subnet, ...] = ()
    subnets_version: int = 0
    accounts: dict[str, Account] = {}
    census: str = ""
    """Names the latest census: a round of fresh reports from all clusters, begun when the ledger is found stale."""
    awaited: tuple[str, ...] = ()
    """The clusters that have yet to answer the census. Nothing is granted while there are any."""
    retired: tuple[str, ...] = ()
    """The clusters whose own records still have grants that were taken from them."""
    vlan_pools: tuple[VlanPool, ...] = ()

    @property
    def plan(self) -> AddressPlan:
        return plan_of(self.subnets)

    @property
    def slowdown(self) -> float:
        return slowdown(len(self.accounts))

    @property
    def silent_after(self) -> float:
        """The seconds without a report after which a cluster is taken to be cut off."""
        return _SILENT_AFTER_SECONDS * self.slowdown

    @property
    def grantable(self) -> AddressSet:
        """Returns the addresses that no cluster owns, or might turn out to own."""
        return self.plan.all_askable - union(
            part for one in self.accounts.values() for part in (one.owned, one.unsurveyed) if part
        )

    @property
    def used_count(self) -> int:
        """Returns how many of the Subnets' addresses are in use. Subnets may overlap, and each address counts once."""
        used = union(account.used for account in self.accounts.values())
        return (used & union(self.plan.usable.values())).size

    def reports(self, awaited: Iterable[str] = ()) -> list[SubnetReport]:
        """Returns a report for each Subnet. `awaited` are the clusters that the whole hub waits for."""
        plan = self.plan
        awaited = {*awaited, *self.awaited}
        accounts = self.accounts
        owned = {cluster: accounts[cluster].owned for cluster in sorted(accounts)}
        reports = []
        for name, subnet in plan.subnets.items():
            usable = plan.usable[name]
            shares = tuple(
                Share(cluster, granted=granted, used=(accounts[cluster].used & usable).size)
                for cluster, addresses in owned.items()
                if (granted := (addresses & usable).size)
            )
            used = sum(share.used for share in shares)
            unsurveyed = {cluster for cluster, account in accounts.items() if account.unsurveyed & plan.askable[name]}
            report = SubnetReport(
                name=name,
                cidr=str(subnet.cidr),
                network=self.network,
                total=usable.size,
                granted=sum(share.granted for share in shares),
                used=used,
                free=usable.size - used,
                held=sum((account.stranded & usable).size for account in accounts.values()),
                kept=sum((account.kept & usable).size for account in accounts.values()),
                clusters=shares,
                waiting_for=tuple(sorted(awaited | unsurveyed)),
            )
            reports.append(report)
        return reports
