"""What a cluster's agent and the ipam service tell each other about one address space."""

from msgspec import field

from moorline_model.codec import Record
from moorline_model.network.addresses import AddressSet
from moorline_model.network.shares import Counts
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool


class AddressRequest(Record, frozen=True):
    """A pod would fit if the cluster had `count` free addresses within `window`."""

    network: str
    window: AddressSet
    count: int
    share_of: tuple[str, str] | None = None
    """If set, the request is not for addresses, but for a larger share of this Subnet for this namespace."""


class Grant(Record, frozen=True):
    """A cluster's durable record of one address space. It is the authority on what the cluster may use."""

    number: int = 0
    """Goes up by one each time the record is written."""
    held: AddressSet = field(default_factory=AddressSet)
    subnets: tuple[Subnet, ...] = ()
    subnets_version: int = 0
    roster: tuple[str, ...] = ()
    """Every cluster that shares the space, so that a hub that lost its store knows whom to wait for."""
    shares: Counts = {}
    """The cluster's part of each `maxPerNamespace`."""
    vlan_pools: tuple[VlanPool, ...] = ()
    """Only the default network has any. They share the Subnets' version."""


class UsageReport(Record, frozen=True):
    """A cluster's report."""

    grant: Grant = Grant()
    used: AddressSet = field(default_factory=AddressSet)
    wants: tuple[AddressRequest, ...] = ()
    census: str = ""
    """The census named in the last order. Echoing it proves that this report is newer than the census."""
    stranded: AddressSet = field(default_factory=AddressSet)
    """The part of `used` that waits for a silent node."""
    gateways: AddressSet = field(default_factory=AddressSet)
    """The routers inside the Subnets that the cluster's claims and templates name."""
    kept: AddressSet = field(default_factory=AddressSet)
    """The part of `used` that an owner keeps while no pod has it."""
    namespace_use: Counts = {}
    """What each namespace has of the Subnets that limit it."""


class GrantUpdate(Record, frozen=True):
    """The answer to one report. It holds only for the grant number in that report."""

    grant: Grant
    """What the record should become, apart from `give_back`."""
    give_back: AddressSet = field(default_factory=AddressSet)
    """To be given up, as far as it is still free."""
    unobtainable: AddressSet = field(default_factory=AddressSet)
    """In use in other clusters, or held by silent ones."""
    census: str = ""
    gateways: AddressSet = field(default_factory=AddressSet)
    """The routers that other clusters have reported."""
    elsewhere: AddressSet = field(default_factory=AddressSet)
    """Granted to other clusters, or in use there."""
    unobtainable_shares: Counts = {}
    """The part of each `maxPerNamespace` that is in use in other clusters, or held by silent ones."""
