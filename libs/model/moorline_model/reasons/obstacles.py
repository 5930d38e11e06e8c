"""What stands between a pending pod and a cluster's nodes, and who holds it. For operators: it names other pods."""

from moorline_model.api.reports import Report, Shortage
from moorline_model.network.leases import Attachment, NetworkLease


class Occupant(Report, frozen=True):
    """A pod that has some of what is short."""

    cluster: str
    node: str
    namespace: str
    pod: str
    holds: str
    ended: bool = False
    """The pod is gone, and its node has yet to confirm that."""

    @staticmethod
    def leasing(cluster: str, namespace: str, lease: NetworkLease, holds: str, *, ended: bool) -> "Occupant":
        return Occupant(cluster, lease.node, namespace, lease.pod, holds, ended)


class Obstacle(Report, frozen=True):
    shortage: Shortage
    nodes: tuple[str, ...] = ()
    """A few of those that it counts."""
    passing: bool = False
    """Some of those nodes would fit the pod if they were empty."""
    occupants: tuple[Occupant, ...] = ()
    """A few, on such nodes."""


class Scarcity(Report, frozen=True):
    """Who, in the whole fleet, has the addresses that a pod is short of."""

    what: str
    leases: int
    more: bool
    """There are more leases than were counted."""
    occupants: tuple[Occupant, ...]


def link_of(attachment: Attachment) -> str:
    return f"VLAN {attachment.vlan} on {attachment.parent}" if attachment.vlan else attachment.parent
