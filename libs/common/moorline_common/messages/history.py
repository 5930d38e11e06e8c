"""Who has had an address or a VLAN id: from agents to the ipam service, and from both to users."""

from typing import Annotated

from msgspec import Meta

from moorline_model.codec import Record
from moorline_model.network.addresses import AddressSet
from moorline_model.network.devices import lists_vlan
from moorline_model.network.history import Holding

MOST_HOLDINGS = 200
"""In one `AddHistory`."""
MOST_FOUND = 100_000


class AddHistory(Record, frozen=True):
    holdings: Annotated[tuple[Holding, ...], Meta(max_length=MOST_HOLDINGS)]
    repeated: bool = False
    """These go on, and the hub may well have their starts already."""


class FindHistory(Record, frozen=True):
    """Every condition that is given must hold."""

    network: str | None = None
    addresses: AddressSet | None = None
    vlan: int | None = None
    at: float | None = None
    limit: Annotated[int, Meta(ge=1, le=MOST_FOUND)] = 1000
    before: tuple[float, str] | None = None
    """Asks for the holdings that come before this `Holding.position`, which is how a long answer is paged."""

    def matches(self, holding: Holding) -> bool:
        """A holding counts for the whole of the seconds in which it began and ended, as its times are printed."""
        return (
            self.network in (None, holding.network)
            and (self.vlan in (None, holding.vlan) or lists_vlan(holding.trunk, self.vlan or 0))
            and (self.addresses is None or any(number in self.addresses for number in holding.numbers))
            and (self.at is None or int(holding.since) <= int(self.at) <= int(holding.until or self.at))
            and (self.before is None or holding.position < self.before)
        )


class History(Record, frozen=True):
    """The latest holdings that match, by cluster."""

    holdings: dict[str, list[Holding]]
    more: bool = False
    begins: float = 0
    """When the hub stored the oldest record that it still has."""
