"""The hub's record of one address space."""

from msgspec import field

from moorline_common.messages import Share, SubnetReport
from moorline_model.addresses import AddressSet, union
from moorline_model.codec import Record
from moorline_model.grants import Want
from moorline_model.subnets import Subnet, usable_in


class Account(Record, frozen=True):
    """What one cluster last reported, and what it has been offered since."""

    number: int = 0
    held: AddressSet = field(default_factory=AddressSet)
    offered: AddressSet = field(default_factory=AddressSet)
    """Counts as the cluster's until it reports a higher number, after which it can no longer accept it."""
    used: AddressSet = field(default_factory=AddressSet)
    wants: tuple[Want, ...] = ()
    seen: float = 0
    stranded: AddressSet = field(default_factory=AddressSet)
    subnets_version: int = 0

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
    servers: tuple[str, ...] = ()
    """The NATS server runs since whose start a census was taken. Any other may have come up on an older store."""
    retired: tuple[str, ...] = ()

    @property
    def unowned(self) -> AddressSet:
        return union(usable_in(self.subnets).values()) - union(account.owned for account in self.accounts.values())

    def reports(self) -> list[SubnetReport]:
        reports = []
        for subnet, usable in zip(self.subnets, usable_in(self.subnets).values(), strict=True):
            shares = tuple(
                Share(cluster, granted, (account.used & usable).size)
                for cluster, account in sorted(self.accounts.items())
                if (granted := (account.owned & usable).size)
            )
            granted, used = sum(share.granted for share in shares), sum(share.used for share in shares)
            held = sum((account.stranded & usable).size for account in self.accounts.values())
            identity = subnet.name, str(subnet.cidr), self.network
            reports.append(
                SubnetReport(*identity, usable.size, granted, used, usable.size - used, held, shares, self.awaited)
            )
        return reports
