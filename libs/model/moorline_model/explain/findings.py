"""What `explain` finds: what stands between a pod and each cluster's nodes, and who holds it. It names other pods."""

from typing import Literal

from moorline_model.api.reports import PodReport
from moorline_model.codec import Record, Report
from moorline_model.network.leases import Attachment, NetworkLease
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.text import summary
from moorline_model.reasons.verdicts import GroupVerdict, Invalid, Shortage, Verdict


class Occupant(Report, frozen=True):
    """A pod that has some of what is short."""

    cluster: str
    node: str
    namespace: str
    pod: str
    holds: str
    ended: bool = False
    """The pod is gone, and its node has yet to confirm that."""
    owner: str = ""
    """What keeps the addresses beyond this pod. While it has no pod, `node` is empty and `pod` names its last."""

    @property
    def kept_by(self) -> str:
        return "" if self.node else self.owner

    @staticmethod
    def leasing(cluster: str, namespace: str, lease: NetworkLease, holds: str, *, ended: bool) -> "Occupant":
        owners = dict.fromkeys(str(one.owner) for one in lease.attachments if one.owner and one.addresses)
        return Occupant(cluster, lease.node, namespace, lease.pod, holds, ended=ended, owner=" and ".join(owners))


class Obstacle(Report, frozen=True):
    shortage: Shortage
    nodes: tuple[str, ...] = ()
    """A few of those that it counts."""
    passing: bool = False
    """Some of those nodes would fit the pod if they were empty."""
    occupants: tuple[Occupant, ...] = ()
    """A few, on such nodes."""
    subnets: tuple[str, ...] = ()
    """For a shortage of addresses, the names of the Subnets that they could come from."""


class Scarcity(Report, frozen=True):
    """Who, in the whole fleet, has the addresses that a pod is short of."""

    what: str
    leases: int
    more: bool
    """There are more leases than were counted."""
    occupants: tuple[Occupant, ...]


class ClusterVerdict(Report, frozen=True):
    """What one cluster says about a pod now."""

    cluster: str
    verdict: Literal["fits", "no-fit", "invalid", "silent"]
    reason: str | None = None
    shortages: tuple[Shortage, ...] = ()
    more_nodes_help: bool | None = None
    groups: tuple[GroupVerdict, ...] = ()
    nodes: tuple[str, ...] = ()
    """A few that fit."""
    obstacles: tuple[Obstacle, ...] = ()
    lasting: tuple[Shortage, ...] = ()
    """What would be short even if the cluster were empty."""

    @staticmethod
    def of(cluster: str, verdict: Verdict) -> "ClusterVerdict":
        if isinstance(verdict, Invalid):
            return ClusterVerdict(cluster=cluster, verdict="invalid", reason=verdict.reason)
        return ClusterVerdict(
            cluster=cluster,
            verdict="no-fit",
            reason=summary(verdict.shortages),
            shortages=verdict.shortages,
            more_nodes_help=verdict.more_nodes_help,
            obstacles=tuple(map(Obstacle, verdict.shortages)),
        )

    @property
    def is_excluded(self) -> bool:
        """Whether the pod itself rules the cluster out."""
        return any(shortage.code == ReasonCode.CLUSTER_EXCLUDED for shortage in self.shortages)


class Explanation(Record, frozen=True):
    pod: PodReport
    clusters: tuple[ClusterVerdict, ...]
    """Once the pod has been committed to one, only that, and only if it is silent."""
    addresses: tuple[Scarcity, ...] = ()
    committing_to: str | None = None
    """The cluster that has been sent the pod, and has yet to answer."""
    growing_group: str | None = None
    """The group that is adding a node for the pod."""


def link_of(attachment: Attachment) -> str:
    return f"VLAN {attachment.vlan} on {attachment.parent}" if attachment.vlan else attachment.parent
