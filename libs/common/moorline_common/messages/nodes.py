"""Between an agent and its nodes' drivers."""

from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_model.network.leases import Attachment


class ClaimOnNode(Record, frozen=True):
    claim: Key
    claim_uid: str
    pod_uid: str


class Interface(Record, frozen=True):
    name: str
    hardware_address: str
    addresses: tuple[str, ...]


class Attached(Record, frozen=True):
    subject: ClaimOnNode
    interfaces: tuple[Interface, ...]


class ReleaseAnswer(Record, frozen=True):
    gone: bool
    """The node has no interface from this lease, and will refuse it from now on."""


class AddressConflict(Record, frozen=True):
    """Another host answers for an address that an interface was to have."""

    interface: str
    address: str
    mac: str

    def __str__(self) -> str:
        return f"address {self.address} of {self.interface} is in use by another host, with MAC address {self.mac}"


class ConflictReport(Record, frozen=True):
    subject: ClaimOnNode
    conflict: AddressConflict


class ConflictAnswer(Record, frozen=True):
    refusal: str = ""
    """Why the lease keeps the address. If this is empty, the lease no longer has it."""


class Probe(Record, frozen=True):
    """Asks a node who answers for the attachment's addresses, on the attachment's network."""

    attachment: Attachment
    tag: int = 0
    """The VLAN of a bridge's port."""
    gateways: tuple[str, ...] = ()
    """The addresses that the bridge itself is to take."""


class Probed(Record, frozen=True):
    conflicts: tuple[AddressConflict, ...]
