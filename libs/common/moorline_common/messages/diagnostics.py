"""What the page and `moorline doctor` ask. Each reply stays small, however large the fleet."""

from typing import Literal

from msgspec import field

from moorline_model.codec import Record
from moorline_model.k8s.meta import Key


class WaitingPod(Record, frozen=True):
    pod: Key
    labels: dict[str, str] = {}
    more_labels: int = 0


class Waiting(Record, frozen=True):
    """Pods that wait for the same reason."""

    state: str
    reason: str
    count: int
    examples: tuple[WaitingPod, ...]
    id: str = ""
    """Names these pods in a `FindPods`."""
    cluster: str = ""
    """Where the pods wait. It is empty if they wait at the hub."""


class Backlog(Record, frozen=True):
    pods: int = 0
    reasons: tuple[Waiting, ...] = ()
    """The commonest."""


class HubOverview(Record, frozen=True):
    submitted: int
    backlog: Backlog
    duplicates: dict[str, tuple[str, ...]] = {}
    """By `NAMESPACE/NAME`, the clusters of each pod that runs more than once."""


class VlanUse(Record, frozen=True, order=True):
    parent: str
    vlan: int
    pod: Key


class NodeVlans(Record, frozen=True):
    node: str
    count: int
    lowest: tuple[VlanUse, ...]


class PhaseTimes(Record, frozen=True):
    """A histogram of one commit phase, since the agent started."""

    seconds: float
    count: int
    within: tuple[tuple[float, int], ...]
    """For each bound in seconds, the commits that took no longer."""


class ClusterOverview(Record, frozen=True):
    backlog: Backlog
    """Of the pods that were made in the cluster, which the hub does not know."""
    vlans: int
    vlan_nodes: int
    busiest: tuple[NodeVlans, ...]
    phases: dict[str, PhaseTimes]
    own_addresses: int = 0
    """How many addresses are in use that are in no Subnet, and of which ipam therefore knows nothing."""


class About(Record, frozen=True):
    version: str
    credentials_expire: float | None = None


class ListNodes(Record, frozen=True):
    after: str = ""


class NodeEntry(Record, frozen=True):
    name: str
    state: Literal["ready", "not-ready", "no-kubelet"]
    nics: int


class NodePage(Record, frozen=True):
    nodes: tuple[NodeEntry, ...]
    more: bool = False


class DriverHealth(Record, frozen=True):
    """Each fault is empty if there is none."""

    about: About
    simulated: bool = False
    registration_fault: str = ""
    runtime_fault: str = field(default="", name="chainFault")
    """Why the container runtime would not call the driver, or its hook."""
    slice_fault: str = ""
    unguarded_pods: tuple[Key, ...] = ()
    """The pods with interfaces whose containers do not run the hook."""
