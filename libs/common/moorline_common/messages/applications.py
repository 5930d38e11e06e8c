"""About workloads and their supporting objects: between users and the hub, and between the hub and the agents."""

from moorline_common.messages.hub import Receipt
from moorline_model.api.reports import ObjectReport
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import ObjectState, Share, Traits, Version
from moorline_model.applications.room import Room as Room
from moorline_model.codec import Json, Record
from moorline_model.network.subnets import Subnet

TRANSLATED_TEMPLATE = "translatedTemplate"
"""A key beside a submitted workload's `spec`: its pod template with claims in place of the Multus annotation."""


class ListObjects(Record, frozen=True):
    kinds: tuple[str, ...] | None = None
    only: tuple[Reference, ...] | None = None
    after: Reference | None = None
    with_manifests: bool = False


class ObjectEntry(Record, frozen=True):
    report: ObjectReport
    labels: dict[str, str] = {}
    manifest: Json | None = None
    """As it was applied. A Secret has no data."""

    @property
    def reference(self) -> Reference:
        return Reference(self.report.kind, self.report.namespace, self.report.name)


class ObjectPage(Record, frozen=True):
    objects: tuple[ObjectEntry, ...]
    more: bool = False
    further_kinds: dict[str, bool] = {}
    """The kinds that some site's operator has allowed, each with whether it is namespaced."""


class Preview(Record, frozen=True):
    """Asks what a `Submit` would do. Nothing is stored."""

    objects: tuple[Json, ...]
    subnets: tuple[Subnet, ...] = ()
    """Those that would be declared first."""


class Proposal(Record, frozen=True):
    """Where a workload's replicas, or a bare pod, would go."""

    object: Reference
    before: dict[str, int]
    after: dict[str, int]
    unplaced: int = 0
    reason: str = ""


class Previewed(Record, frozen=True):
    receipts: tuple[Receipt, ...]
    """The message of one that is `configured` has the fields that would change."""
    placements: tuple[Proposal, ...]


class Wanted(Record, frozen=True):
    """The replicas that a workload is to have in a cluster, with those that it has."""

    version: Version
    count: int


class FindRoom(Record, frozen=True):
    """Asks for how many of the replicas a cluster has room. It reserves nothing, and has no Secret's data."""

    wanted: tuple[Wanted, ...]
    promised: tuple[Wanted, ...] = ()
    """What the cluster has been given, and may not have started yet. It is placed first."""
    objects: tuple[Json, ...] = ()
    """The submitted claims, templates, classes, definitions and Namespaces that those name."""
    required: tuple[Reference, ...] = ()
    """What would have to be made in the cluster."""
    with_help: bool = False
    """Count on preemption and new nodes too."""
    stops_first: bool = False
    """The pods will have stopped in their present cluster, so their addresses count as free."""
    subnets: tuple[Subnet, ...] = ()


class Order(Record, frozen=True):
    """The state that one object is to have in one cluster. It can be sent again, and a later one replaces it."""

    object: Reference
    share: Share
    version: Version | None = None
    """It is left out if the cluster has that generation."""
    required: tuple[Reference, ...] = ()
    """What has to be there first."""
    traits: Traits | None = None


class Deliver(Record, frozen=True):
    orders: tuple[Order, ...]


class ListStates(Record, frozen=True):
    term: str
    after: int
    """The number of the last change that the asker has seen in that term of the agent."""


class ObjectStates(Record, frozen=True):
    term: str
    states: tuple[tuple[int, ObjectState], ...]
    """Each with the number of its last change."""


class ListOrders(Record, frozen=True):
    after: Reference | None = None


class HeldOrders(Record, frozen=True):
    """The latest order that a cluster has for each object, from which a hub recovers its records."""

    orders: tuple[Order, ...]
    more: bool = False
