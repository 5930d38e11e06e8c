"""What `plan` and `get` say about pods, clusters, Subnets and node groups."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

import msgspec

from moorline_model.codec import Report
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.network.leases import lease_of
from moorline_model.network.vlan_pools import VlanPool
from moorline_model.reasons.text import sentence
from moorline_model.reasons.verdicts import Invalid, ScaleUpStatus, Shortage, Verdict

State: TypeAlias = Literal["pending", "placed", "scaling", "invalid", "succeeded", "failed", "deleting"]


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
    """The devices and interfaces that a pod's claims give it."""

    devices: tuple[DeviceReport, ...] = ()
    attachments: tuple[AttachmentReport, ...] = ()

    @staticmethod
    def of(claims: Iterable[ResourceClaim]) -> "Holdings":
        devices: list[DeviceReport] = []
        attachments: list[AttachmentReport] = []
        for claim in claims:
            if allocation := claim.status.allocation:
                devices += (
                    DeviceReport(
                        claim=claim.name,
                        driver=result.driver,
                        device=result.device,
                        pool=result.pool,
                        request=result.request,
                    )
                    for result in allocation.devices.results
                )
            if lease := lease_of(claim):
                for link in lease.attachments:
                    addresses = tuple(leased.address for leased in link.addresses)
                    attachments.append(
                        AttachmentReport(
                            interface=link.interface, parent=link.parent, vlan=link.vlan_in_use, addresses=addresses
                        )
                    )
        return Holdings(tuple(devices), tuple(attachments))


class VictimReport(Report, frozen=True, order=True):
    """A pod that has to leave so that another fits."""

    namespace: str
    name: str
    node: str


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
    victims: tuple[VictimReport, ...] = ()
    feasible_nodes: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET


def unplaced_report(pod: Key, verdict: Verdict, scale_up: ScaleUpStatus | None = None) -> PodReport:
    """Returns the report of a pod that fits no node."""
    if isinstance(verdict, Invalid):
        return PodReport(*pod, state="invalid", reason=verdict.reason, more_nodes_help=False)
    cluster = scale_up.cluster if scale_up else None
    return PodReport(
        *pod,
        state="scaling" if cluster else "pending",
        cluster=cluster,
        reason=sentence(verdict, scale_up),
        more_nodes_help=verdict.more_nodes_help or bool(cluster),
        shortages=verdict.shortages,
    )


class ClusterReport(Report, frozen=True):
    name: str
    state: Literal["ready", "silent", "retired"]
    nodes: int | None
    pods: int | None
    labels: dict[str, str]
    cordon: Literal["cordoned", "draining"] | None = None


class Share(Report, frozen=True):
    """One cluster's part of a Subnet."""

    cluster: str
    granted: int
    used: int


class SubnetReport(Report, frozen=True):
    name: str
    cidr: str
    network: str
    total: int
    granted: int
    used: int
    free: int
    held: int
    """Used, by pods that have ended on nodes that do not answer."""
    clusters: tuple[Share, ...]
    waiting_for: tuple[str, ...]
    """The clusters that must report before anything more is granted."""
    kept: int = 0
    """Used, by StatefulSet members, VMs and IPAMClaims that have no pod now."""


class HolderReport(Report, frozen=True):
    """One interface of a pod that holds what was asked for."""

    namespace: str
    pod: str
    cluster: str
    node: str
    claim: str
    """Empty for a pod that Multus has attached without Moorline."""
    interface: str
    parent: str
    vlan: int | None
    network: str
    addresses: tuple[str, ...]
    ended: bool
    owner: str = ""
    """What keeps the addresses beyond the pod."""
    trunk: str = ""
    kept: bool = False
    """The owner has no pod now. `pod` names its last, and `node` is empty."""

    @property
    def state(self) -> Literal["kept", "ended", "live", "unmanaged"]:
        return "kept" if self.kept else "ended" if self.ended else "live" if self.claim else "unmanaged"


class VlanPoolReport(Report, frozen=True):
    name: str
    vlans: str
    namespaces: tuple[str, ...]
    clusters: tuple[str, ...]
    parents: tuple[str, ...]

    @staticmethod
    def of(pool: VlanPool) -> "VlanPoolReport":
        spec = pool.spec
        return VlanPoolReport(pool.name, str(spec.vlans), spec.namespaces, spec.clusters, spec.parents)


class ScaleUp(Report, frozen=True):
    group: str
    cluster: str
    before: int = msgspec.field(name="from")
    after: int = msgspec.field(name="to")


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


ObjectPhase: TypeAlias = Literal[
    "pending", "progressing", "ready", "moving", "complete", "failed", "deleting", "unused"
]
SharePhase: TypeAlias = Literal[
    "waiting", "progressing", "outdated", "ready", "complete", "failed", "leaving", "silent"
]


class ShareReport(Report, frozen=True):
    """One cluster's copy of an applied object. The counts are None if it is no workload, or the cluster is silent."""

    cluster: str
    state: SharePhase
    replicas: int | None = None
    ready: int | None = None
    updated: int | None = None
    reason: str | None = None


class ObjectReport(Report, frozen=True):
    """How far an applied object has come. The counts and `placement` are None if it is no workload."""

    kind: str
    namespace: str
    name: str
    state: ObjectPhase
    placement: str | None = None
    replicas: int | None = None
    ready: int | None = None
    updated: int | None = None
    reason: str | None = None
    clusters: tuple[ShareReport, ...] = ()
