"""Between an agent and its nodes' drivers."""

from moorline_model.codec import Record
from moorline_model.k8s.meta import Key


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
