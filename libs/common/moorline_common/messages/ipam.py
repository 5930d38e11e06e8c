"""Between the ipam service and users or agents."""

from moorline_model.api.reports import SubnetReport
from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import GrantUpdate, UsageReport
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool


class ApplySubnets(Record, frozen=True):
    subnets: tuple[Subnet, ...]
    is_trial: bool = False
    """A refusal of one Subnet may be given for all of them, which is quicker. The caller then sends fewer."""


class ApplyVlanPools(Record, frozen=True):
    pools: tuple[VlanPool, ...]


class Subnets(Record, frozen=True):
    subnets: tuple[SubnetReport, ...]
    used: int | None = None
    """In all Subnets together. An address that several of them have counts once."""


class Books(Record, frozen=True):
    """The hub's grants, by address space and cluster, the Subnets and the VlanPools."""

    grants: dict[str, dict[str, AddressSet]]
    subnets: tuple[Subnet, ...]
    vlan_pools: tuple[VlanPool, ...] = ()


class LeaseChange(Record, frozen=True):
    """A pod has begun or ceased to hold addresses. It is sent only so that ipam can log it."""

    pod: Key
    addresses: tuple[str, ...]
    released: bool = False


class Standings(Record, frozen=True):
    """A cluster's report, by address space."""

    spaces: dict[str, UsageReport]
    era: str | None = None
    """The hub's era in which the agent last joined."""
    lease_changes: tuple[LeaseChange, ...] = ()
    """Since the last report that was answered."""
    repeats: str = ""
    """The `basis` of the last answer, in place of `spaces`, if those are as they were then."""


class Orders(Record, frozen=True):
    spaces: dict[str, GrantUpdate]
    basis: str = ""
    """A digest of all that the answer rests on, if the report has changed nothing.

    The answer to a report that `repeats` has no spaces. It has this only if the last answer still holds.
    """


class Heard(Record, frozen=True):
    """One ipam process tells the others that a cluster has reported."""

    cluster: str


class Capacity(Record, frozen=True):
    """The subnets of one address space, published when they or their use change. Agents answer with a report."""

    network: str
    subnets: tuple[SubnetReport, ...]
