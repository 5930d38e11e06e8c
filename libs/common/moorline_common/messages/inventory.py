"""How the page searches the hub and the clusters. Each reply is one window of a sorted list, however long that is."""

from typing import Annotated, Generic, Literal, TypeAlias, TypeVar

from msgspec import Meta

from moorline_common.messages.diagnostics import NodeEntry, VlanUse
from moorline_common.messages.holders import FindHolders
from moorline_model.api.reports import ObjectReport, PodReport
from moorline_model.applications.objects import Reference
from moorline_model.codec import Record
from moorline_model.k8s.meta import Key

_Row = TypeVar("_Row")
Position: TypeAlias = tuple[str, ...]
"""A row's sort key. No two rows in the fleet have the same, so the lists of several services can be merged."""


class Window(Record, frozen=True):
    """Asks for the first `limit` rows that come after a position."""

    after: Position = ()
    limit: Annotated[int, Meta(ge=1, le=500)] = 50


class Listing(Record, Generic[_Row], frozen=True):
    """The rows of one window, each after its position."""

    rows: tuple[tuple[Position, _Row], ...] = ()
    total: int = 0
    skipped: int = 0
    """How many rows come before the window."""


class FindPods(Record, frozen=True):
    """Every condition that is given must hold."""

    window: Window = Window()
    pod: Key | None = None
    text: str = ""
    """A part of `NAMESPACE/NAME`."""
    cluster: str | None = None
    node: str | None = None
    workload: Reference | None = None
    from_hub: bool | None = None
    state: Literal["pending", "stuck"] | None = None
    """A pod is stuck if its deletion is overdue, or waits for a node or a cluster that does not answer."""
    reason: str | None = None
    """The `id` of a `Waiting`."""


class PodRow(Record, frozen=True):
    report: PodReport
    home: str = ""
    """The cluster that tells the pod from its namesakes. It is empty if the hub's record of the name is this pod's."""
    from_hub: bool = False
    """The pod or its workload was applied to the hub."""
    workload: Reference | None = None
    labels: dict[str, str] = {}
    """The first few, unless the request named the pod."""
    more_labels: int = 0


class FindWorkloads(Record, frozen=True):
    """The hub answers with those that were applied to it, and an agent with those that were made in its cluster."""

    window: Window = Window()
    workload: Reference | None = None
    text: str = ""
    """A part of `NAMESPACE/NAME` or of `KIND/NAME`."""
    cluster: str | None = None
    stuck: bool = False
    """Asks the hub for the applied objects, of any kind, whose deletion does not end."""


class WorkloadRow(Record, frozen=True):
    report: ObjectReport
    home: str = ""
    """The cluster in which it was made. It is empty for one that was applied to the hub."""
    labels: dict[str, str] = {}
    """Only if the request named the workload."""


class FindNodes(Record, frozen=True):
    window: Window = Window()
    node: str | None = None
    text: str = ""
    """A part of the name, or of `CLUSTER/NAME`."""
    having: Literal["faults", "vlans"] | None = None


class NodeDetails(Record, frozen=True):
    labels: dict[str, str]
    taints: tuple[str, ...]
    allocatable: dict[str, str]
    devices: dict[str, tuple[str, ...]]
    """Their names, by driver."""


class NodeRow(Record, frozen=True):
    cluster: str
    node: NodeEntry
    driver: Literal["ready", "faulty", "silent", "absent", "unknown"]
    """A driver that does not answer is only `absent` if its node neither works nor offers a NIC."""
    fault: str = ""
    cordoned: bool = False
    vlans: int = 0
    lowest: tuple[VlanUse, ...] = ()
    details: NodeDetails | None = None
    """Only if the request named the node."""


class FindInterfaces(Record, frozen=True):
    """Asks for the matching interfaces of leases, of pods without a lease, and of kept allocations, in one list."""

    holders: FindHolders
    window: Window = Window()


class Highlights(Record, frozen=True):
    """The first rows of the lists that the overview shows, from the hub or from one cluster."""

    workloads: Listing[WorkloadRow] = Listing()
    stuck_pods: Listing[PodRow] = Listing()
    stuck_objects: Listing[WorkloadRow] = Listing()
    faulty_nodes: Listing[NodeRow] = Listing()
