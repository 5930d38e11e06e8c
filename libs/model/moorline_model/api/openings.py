"""What the pods and claims that have left a cluster have freed there. It spares waiting pods a hopeless try."""

from msgspec import field

from moorline_model.codec import Record
from moorline_model.network.addresses import AddressSet


class Vacancy(Record, frozen=True):
    """The most that any of the nodes has which pods have left. CPU is in thousandths."""

    free: dict[str, int] = {}
    allocatable: dict[str, int] = {}
    lowest_priority: int | None = None
    """Of the pods that are still on those nodes. A pod with a higher one might preempt them."""


class Release(Record, frozen=True):
    """What pods' claims have given back."""

    addresses: AddressSet = field(default_factory=AddressSet)
    """Of any network. It may have more than was given back."""
    links: bool = False
    """A VLAN id, a NIC or bandwidth."""
    devices: bool = False
    """Of another driver."""
