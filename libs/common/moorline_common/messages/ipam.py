"""Between the ipam service and users or agents."""

from moorline_model.api.grants import GrantUpdate, UsageReport
from moorline_model.api.reports import Report
from moorline_model.codec import Record
from moorline_model.network.addresses import AddressSet
from moorline_model.network.subnets import Subnet


class ApplySubnets(Record, frozen=True):
    subnets: tuple[Subnet, ...]


class Share(Report, frozen=True):
    cluster: str
    granted: int
    used: int


class SubnetReport(Report, frozen=True):
    name: str
    cidr: str
    network: str
    total: int
    granted: int
    used: int
    free: int
    held: int
    """Used, by pods that have ended on nodes that do not answer."""
    clusters: tuple[Share, ...]
    waiting_for: tuple[str, ...]
    """The clusters that must report before anything more is granted."""


class Subnets(Record, frozen=True):
    subnets: tuple[SubnetReport, ...]


class Books(Record, frozen=True):
    """The hub's grants, by address space and cluster, and the Subnets."""

    grants: dict[str, dict[str, AddressSet]]
    subnets: tuple[Subnet, ...]


class Standings(Record, frozen=True):
    """By address space."""

    spaces: dict[str, UsageReport]
    era: str | None = None
    """The hub's era in which the agent last joined."""


class Orders(Record, frozen=True):
    spaces: dict[str, GrantUpdate]


class Capacity(Record, frozen=True):
    """The subnets of one address space, published when they or their use change. Agents answer with a report."""

    network: str
    subnets: tuple[SubnetReport, ...]
