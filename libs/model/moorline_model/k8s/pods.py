"""The parts of a Pod that bear on where it may run."""

from typing import Annotated, Any, Literal, TypeAlias

from msgspec import Meta, field
from msgspec.structs import replace

from moorline_model import names
from moorline_model.k8s.meta import Api, Condition, LabelSelector, Object, ObjectMeta, Open, OwnerReference
from moorline_model.k8s.nodes import NodeSelector, NodeSelectorTerm, Toleration
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.storage import VolumeClaimTemplate

PreemptionPolicy: TypeAlias = Literal["PreemptLowerPriority", "Never"]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_DAEMON_TOLERATIONS = tuple(
    Toleration(f"node.kubernetes.io/{state}", "Exists", effect="NoSchedule")
    for state in ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
)
"""The DaemonSet controller adds these to its pods."""


class ClaimReference(Api, frozen=True):
    """An entry of the pod's `resourceClaims` that a container uses, or one request of it."""

    name: str
    request: str = ""


class Resources(Api, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    claims: tuple[ClaimReference, ...] = ()


class Port(Api, frozen=True):
    container_port: int
    name: str = ""
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: Literal["TCP", "UDP", "SCTP"] = "TCP"


class RestartRule(Open, frozen=True):
    action: str = ""


class VolumeMount(Open, frozen=True):
    bind_mount_options: tuple[str, ...] = ()


class Container(Api, frozen=True):
    UNREAD = """args command env envFrom image imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
        securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy tty
        volumeDevices workingDir"""
    name: str
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()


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


class EphemeralVolume(Open, frozen=True):
    volume_claim_template: VolumeClaimTemplate = VolumeClaimTemplate()


class Volume(Open, frozen=True):
    name: str
    persistent_volume_claim: ClaimedVolume | None = None
    ephemeral: EphemeralVolume | None = None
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


class ReadinessGate(Api, frozen=True):
    condition_type: str


class PodSpec(Api, frozen=True):
    UNREAD = """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks
        ephemeralContainers evictionResponders hostAliases hostIPC hostPID hostnameOverride imagePullSecrets
        os restartPolicy securityContext serviceAccount serviceAccountName
        setHostnameAsFQDN shareProcessNamespace terminationGracePeriodSeconds"""
    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    hostname: str = ""
    subdomain: str = ""
    host_network: bool = False
    host_users: bool = True
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    scheduler_name: str = ""
    scheduling_gates: tuple[Gate, ...] = ()
    readiness_gates: tuple[ReadinessGate, ...] = ()
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: PreemptionPolicy = "PreemptLowerPriority"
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


class RequestMapping(Open, frozen=True):
    container_name: str
    resource_name: str
    request_name: str


class ExtendedClaimStatus(Open, frozen=True):
    """Tells the kubelet which requests of which claim stand for the pod's extended resources."""

    resource_claim_name: str
    request_mappings: tuple[RequestMapping, ...] = ()


class ClaimedAmount(Open, frozen=True):
    name: str
    quantity: Quantity = Quantity(0)
    per_pod: Quantity = Quantity(0)
    per_container: Quantity = Quantity(0)


class NodeAllocatableClaimStatus(Open, frozen=True):
    """What a claim's devices take of the node's own resources, such as CPU."""

    containers: tuple[str, ...] = ()
    mapping: tuple[ClaimedAmount, ...] = ()
    overhead: tuple[ClaimedAmount, ...] = ()


class PodStatus(Open, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[ClaimStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    start_time: str | None = None
    nominated_node_name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}
    extended_resource_claim_status: ExtendedClaimStatus | None = None
    node_allocatable_resource_claim_statuses: tuple[NodeAllocatableClaimStatus, ...] = ()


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

    def condition(self, kind: str) -> Condition | None:
        return next((condition for condition in self.status.conditions if condition.type == kind), None)

    @property
    def is_ready(self) -> bool:
        ready = self.condition("Ready")
        return ready is not None and ready.status == "True"

    @property
    def is_resize_infeasible(self) -> bool:
        pending = self.condition("PodResizePending")
        return pending is not None and pending.reason == "Infeasible"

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
        extended = self.status.extended_resource_claim_status
        return [*found, extended.resource_claim_name] if extended else found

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
        owner = OwnerReference(kind="DaemonSet", name=self.name, controller=True)
        metadata = replace(template.metadata, name=self.name, namespace=self.namespace, owner_references=(owner,))
        tolerations = (*template.spec.tolerations, *_DAEMON_TOLERATIONS)
        return Pod(metadata, spec=replace(template.spec, tolerations=tolerations))
