"""The hub's record of one address space."""

import functools
from collections.abc import Iterable

from msgspec import field
from msgspec.structs import replace

from moorline_common.messages import Share, SubnetReport
from moorline_common.sites.pace import slowdown
from moorline_model.codec import Record, digest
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


class Ledger(Record, frozen=True, gc=True, dict=True):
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

    @functools.cached_property
    def plan(self) -> AddressPlan:
        return plan_of(self.subnets)

    @functools.cached_property
    def fingerprint(self) -> str:
        return digest(self)

    @property
    def slowdown(self) -> float:
        return slowdown(len(self.accounts))

    @property
    def silent_after(self) -> float:
        """The seconds without a report after which a cluster is taken to be cut off."""
        return _SILENT_AFTER_SECONDS * self.slowdown

    @functools.cached_property
    def grantable(self) -> AddressSet:
        """Returns the addresses that no cluster owns, or might turn out to own."""
        return self.plan.all_askable - union(
            part for one in self.accounts.values() for part in (one.owned, one.unsurveyed) if part
        )

    @property
    def used_count(self) -> int:
        """Returns how many of the Subnets' addresses are in use. Subnets may overlap, and each address counts once."""
        used = union(account.used for account in self.accounts.values())
        return (used & self.plan.all_usable).size

    def reports(self, awaited: Iterable[str] = ()) -> list[SubnetReport]:
        """Returns a report for each Subnet. `awaited` are the clusters that the whole hub waits for."""
        if awaited := {*awaited, *self.awaited}:
            return [replace(one, waiting_for=tuple(sorted({*awaited, *one.waiting_for}))) for one in self._reports]
        return list(self._reports)

    @functools.cached_property
    def _reports(self) -> list[SubnetReport]:
        plan = self.plan
        accounts = sorted(self.accounts.items())
        stranded = [account.stranded for _, account in accounts if account.stranded]
        kept = [account.kept for _, account in accounts if account.kept]
        unsurveyed = [(cluster, account.unsurveyed) for cluster, account in accounts if account.unsurveyed]
        reports = []
        for name, subnet in plan.subnets.items():
            usable = plan.usable[name]
            shares = tuple(
                Share(cluster, granted=granted, used=usable.count_in(account.used))
                for cluster, account in accounts
                if (granted := usable.count_in(account.owned))
            )
            total = usable.size
            used = sum(share.used for share in shares)
            report = SubnetReport(
                name=name,
                cidr=str(subnet.cidr),
                network=self.network,
                total=total,
                granted=sum(share.granted for share in shares),
                used=used,
                free=total - used,
                held=sum(map(usable.count_in, stranded)),
                kept=sum(map(usable.count_in, kept)),
                clusters=shares,
                waiting_for=tuple(cluster for cluster, addresses in unsurveyed if addresses & plan.askable[name]),
            )
            reports.append(report)
        return reports
