"""What `plan` and `get pods` say about a pod. Every key is always written."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import force_setattr

from moorline_model.codec import Record
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.network.leases import lease_of
from moorline_model.texts import cut

State: TypeAlias = Literal["pending", "placed", "scaling", "invalid", "succeeded", "failed", "deleting"]
_LONGEST_GROUP_REASON = 1000


class Report(Record, frozen=True, omit_defaults=False):
    pass


class Shortage(Report, frozen=True):
    """One reason why nodes were rejected. `free` is the most that any of those nodes had."""

    code: str
    nodes: int = 0
    needed: int | float | None = None
    free: int | float | None = None
    what: str = ""


class DeviceReport(Report, frozen=True):
    claim: str
    driver: str
    device: str
    pool: str
    request: str


class AttachmentReport(Report, frozen=True):
    interface: str
    parent: str
    vlan: int | None
    addresses: tuple[str, ...]


class Holdings(Report, frozen=True):
    devices: tuple[DeviceReport, ...] = ()
    attachments: tuple[AttachmentReport, ...] = ()

    @staticmethod
    def of(claims: Iterable[ResourceClaim]) -> "Holdings":
        devices: list[DeviceReport] = []
        attachments: list[AttachmentReport] = []
        for claim in claims:
            for r in claim.status.allocation.devices.results if claim.status.allocation else ():
                devices.append(DeviceReport(claim.name, r.driver, r.device, r.pool, r.request))
            for a in lease.attachments if (lease := lease_of(claim)) else ():
                addresses = tuple(leased.address for leased in a.addresses)
                attachments.append(AttachmentReport(a.interface, a.parent, a.vlan, addresses))
        return Holdings(tuple(devices), tuple(attachments))


class PodReport(Report, frozen=True):
    namespace: str
    name: str
    state: State
    cluster: str | None = None
    node: str | None = None
    reason: str | None = None
    more_nodes_help: bool | None = None
    shortages: tuple[Shortage, ...] = ()
    devices: tuple[DeviceReport, ...] = ()
    attachments: tuple[AttachmentReport, ...] = ()
    phase: str | None = None
    """The pod's phase in its cluster."""
    feasible_nodes: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET


class ScaleUp(Report, frozen=True):
    group: str
    cluster: str
    before: int = msgspec.field(name="from")
    after: int = msgspec.field(name="to")


class GroupVerdict(Report, frozen=True):
    """Whether a new node of a group would take a pod, and why not."""

    group: str
    cluster: str
    reason: str
    helps: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "reason", cut(self.reason, _LONGEST_GROUP_REASON))


class ScaleUpStatus(Record, frozen=True):
    """What node groups can do for a pod that fits no node."""

    cluster: str | None = None
    """The one cluster that grows for it."""
    group: str = ""
    verdicts: tuple[GroupVerdict, ...] = ()


class GroupReport(Report, frozen=True):
    cluster: str
    group: str
    state: Literal["ready", "growing", "shrinking", "rolling-out", "backing-off", "unusable"]
    reason: str | None
    replicas: int | None
    ready: int
    arriving: int
    minimum: int | None = None
    maximum: int | None = None
    priority: int | None = None
    resources: dict[str, str] = {}
    labels: dict[str, str] = {}
    taints: tuple[str, ...] = ()
    devices: dict[str, tuple[str, ...]] = {}
    """Their names, by driver."""
    sources: dict[str, str] = {}


class Timings(Report, frozen=True):
    """The seven phases of a commit, in milliseconds."""

    queue_time: float = 0
    node_lock_time: float = 0
    fetch_node_info: float = 0
    binding_pipeline: float = 0
    commit_decision: float = 0
    create_pod: float = 0
    create_binding: float = 0
