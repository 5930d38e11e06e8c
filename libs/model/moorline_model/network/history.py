"""The history's record: one interface of one pod, with what it had and for how long."""

import msgspec

from moorline_model.codec import digest
from moorline_model.network.addresses import parse_address


class Holding(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """It is stored as a list, for size, so a new field must go last."""

    namespace: str
    pod: str
    pod_uid: str
    node: str
    interface: str
    parent: str
    vlan: int
    """0 for none."""
    network: str
    addresses: tuple[str, ...]
    mac: str
    owner: str
    is_leased: bool
    """False for a pod that Multus has attached without Moorline, whose own annotation is the only witness."""
    since: float
    until: float = 0
    """0 while it has not ended."""
    trunk: str = ""
    """Its further VLAN ids, as a list with ranges."""

    @property
    def id(self) -> str:
        """Returns 16 hex digits that are the same in the records of the holding's start and of its end."""
        addresses = [address.partition("/")[0] for address in self.addresses]
        return digest((self.pod_uid, self.interface, addresses, self.mac, float(self.since)))[:16]

    @property
    def position(self) -> tuple[float, str]:
        """Returns the key that sorts holdings by their starts, with no ties."""
        return self.since, self.id

    @property
    def numbers(self) -> list[int]:
        return [parse_address(address.partition("/")[0]) for address in self.addresses]
