"""The parts of a Pod that bear on where it may run."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from moorline_model import names
from moorline_model.k8s.meta import Api, Condition, LabelSelector, Object, ObjectMeta, Open
from moorline_model.k8s.nodes import NodeSelector, NodeSelectorTerm, Toleration
from moorline_model.k8s.quantity import Quantity

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class ClaimReference(Api, frozen=True):
    """An entry of the pod's `resourceClaims` that a container uses, or one request of it."""

    name: str
    request: str = ""


class Resources(Api, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    claims: tuple[ClaimReference, ...] = ()


class Port(Api, frozen=True):
    UNREAD = "name"
    container_port: int
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"


class Container(Api, frozen=True):
    UNREAD = """args command env envFrom image imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
        restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath
        terminationMessagePolicy tty volumeDevices volumeMounts workingDir"""
    name: str
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class PreferredNodes(Api, frozen=True):
    weight: Annotated[int, Meta(ge=1, le=100)]
    preference: NodeSelectorTerm = NodeSelectorTerm()


class NodeAffinity(Api, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=_PREFERRED)


class PodAffinityTerm(Api, frozen=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredPods(Api, frozen=True):
    weight: Annotated[int, Meta(ge=1, le=100)]
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Api, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=_PREFERRED)


class Affinity(Api, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Api, frozen=True):
    max_skew: Annotated[int, Meta(ge=1)]
    topology_key: str
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    label_selector: LabelSelector | None = None
    min_domains: Annotated[int, Meta(ge=1)] = 1
    node_affinity_policy: Literal["Honor", "Ignore"] = "Honor"
    node_taints_policy: Literal["Honor", "Ignore"] = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class ClaimedVolume(Open, frozen=True):
    claim_name: str


INLINE_DISKS = {
    "aws_elastic_block_store": "awsElasticBlockStore",
    "azure_disk": "azureDisk",
    "cinder": "cinder",
    "gce_persistent_disk": "gcePersistentDisk",
    "iscsi": "iscsi",
    "portworx_volume": "portworxVolume",
    "rbd": "rbd",
    "vsphere_volume": "vsphereVolume",
}
"""The fields of a Volume that Moorline refuses, each with its key in a manifest."""


class Volume(Open, frozen=True):
    name: str
    persistent_volume_claim: ClaimedVolume | None = None
    ephemeral: Open | None = None
    aws_elastic_block_store: Open | None = None
    azure_disk: Open | None = None
    cinder: Open | None = None
    gce_persistent_disk: Open | None = None
    iscsi: Open | None = None
    portworx_volume: Open | None = None
    rbd: Open | None = None
    vsphere_volume: Open | None = None


class PodClaim(Api, frozen=True):
    name: str
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class Gate(Api, frozen=True):
    name: str


class PodSpec(Api, frozen=True):
    UNREAD = """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
        ephemeralContainers hostAliases hostIPC hostPID hostUsers hostname hostnameOverride imagePullSecrets os
        preemptionPolicy readinessGates restartPolicy securityContext serviceAccount serviceAccountName
        setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds"""
    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    host_network: bool = False
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduler_name: str = ""
    scheduling_gates: tuple[Gate, ...] = ()
    priority: int = 0
    priority_class_name: str = ""
    runtime_class_name: str = ""
    workload_ref: Any = None
    scheduling_group: Any = None


class PodTemplate(Api, frozen=True):
    spec: PodSpec
    metadata: ObjectMeta = ObjectMeta()


class DaemonSetSpec(Open, frozen=True):
    template: PodTemplate


class ClaimStatus(Open, frozen=True):
    name: str
    resource_claim_name: str | None = None


class ContainerStatus(Open, frozen=True):
    name: str
    container_id: str = field(default="", name="containerID")
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodStatus(Open, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[ClaimStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True, kw_only=True):
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def comes_with_node(self) -> bool:
        """Returns whether this is a DaemonSet's pod or a static pod."""
        daemon = any(owner.kind == "DaemonSet" for owner in self.metadata.owner_references)
        return daemon or names.MIRROR in self.metadata.annotations

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def has_started(self) -> bool:
        """Returns whether the kubelet has reported a container of the pod, or the pod as running."""
        statuses = (*self.status.init_container_statuses, *self.status.container_statuses)
        return self.status.phase in ("Running", "Succeeded") or any(status.container_id for status in statuses)

    def entries_of(self, claim: str) -> list[str]:
        """Returns the names that a ResourceClaim has in the pod's `resourceClaims`."""
        named = [entry.name for entry in self.spec.resource_claims if entry.resource_claim_name == claim]
        return named + [
            entry.name for entry in self.status.resource_claim_statuses if entry.resource_claim_name == claim
        ]

    @property
    def claim_names(self) -> list[str]:
        """Returns the ResourceClaims that the pod uses, apart from those not yet made from their templates."""
        found: list[str] = []
        for entry in self.spec.resource_claims:
            name = entry.resource_claim_name
            if not name:
                for status in self.status.resource_claim_statuses:
                    if status.name == entry.name:
                        name = status.resource_claim_name
            if name and name not in found:
                found.append(name)
        return found

    @property
    def has_controller(self) -> bool:
        return any(owner.controller for owner in self.metadata.owner_references)

    @property
    def networks_claim(self) -> str | None:
        """Returns the name of the claim that stands for the pod's Multus annotation, if the webhook gave it one."""
        entries = (entry for entry in self.spec.resource_claims if entry.name == names.NETWORKS_ENTRY)
        return next((entry.resource_claim_name for entry in entries), None)


class DaemonSet(Object, frozen=True, kw_only=True):
    spec: DaemonSetSpec

    @property
    def pod(self) -> Pod:
        """Returns the pod that the template describes, under the DaemonSet's own name."""
        template = self.spec.template
        return Pod(replace(template.metadata, name=self.name, namespace=self.namespace), spec=template.spec)
