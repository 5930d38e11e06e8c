"""The kinds of API object that Moorline reads or writes."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from moorline_model import names
from moorline_model.codec import Json, plain
from moorline_model.k8s import kubevirt
from moorline_model.k8s.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.clusterapi import API_GROUP, GROUP_KINDS, DeviceTemplate, Machine, NodeGroup, WorkloadCluster
from moorline_model.k8s.deployments import Deployment, ReplicaSet
from moorline_model.k8s.disruption import PodDisruptionBudget, PriorityClass
from moorline_model.k8s.meta import Object, Open
from moorline_model.k8s.multus import IPAMClaim, IPPool, NetworkAttachmentDefinition, OverlappingRangeIPReservation
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import DaemonSet, Pod
from moorline_model.k8s.services import MANAGED_BY, EndpointSlice, Service
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.k8s.stateful_sets import StatefulSet
from moorline_model.k8s.storage import (
    CSIDriver,
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
)
from moorline_model.k8s.taint_rules import DeviceTaintRule
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool

T_co = TypeVar("T_co", bound=Object, covariant=True)


class Namespace(Object, frozen=True):
    UNREAD = None


class Cluster(Object, frozen=True):
    """Gives a cluster in a fleet file its labels."""


class Event(Object, frozen=True):
    UNREAD = None
    reason: str = ""
    message: str = ""


class ConfigMap(Object, frozen=True):
    data: dict[str, str] = {}


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Json, ...] = ()


class LeaderSpec(Open, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0


class LeaderLease(Object, frozen=True):
    spec: LeaderSpec = LeaderSpec()


@dataclass(frozen=True, eq=False)
class Kind(Generic[T_co]):
    """A kind of API object: where the API server serves it, and the type that it decodes to."""

    name: str
    api_version: str
    plural: str
    namespaced: bool
    type: type[T_co]
    selector: str = ""
    """If set, only the objects with this label are listed and watched."""

    def body(self, value: Object | Json) -> Json:
        """Returns the object as a manifest, with `apiVersion` and `kind`."""
        return {
            "apiVersion": self.api_version,
            "kind": self.name,
            **(value if isinstance(value, dict) else plain(value)),
        }


DRA = "resource.k8s.io/v1"
NODE = Kind("Node", "v1", "nodes", False, Node)
POD = Kind("Pod", "v1", "pods", True, Pod)
NAMESPACE = Kind("Namespace", "v1", "namespaces", False, Namespace)
EVENT = Kind("Event", "v1", "events", True, Event)
CONFIG_MAP = Kind("ConfigMap", "v1", "configmaps", True, ConfigMap)
LEADER_LEASE = Kind("Lease", "coordination.k8s.io/v1", "leases", True, LeaderLease)
ADMISSION = "admissionregistration.k8s.io/v1"
MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS = (
    Kind(name, ADMISSION, f"{name.lower()}s", False, WebhookConfiguration)
    for name in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
VOLUME = Kind("PersistentVolume", "v1", "persistentvolumes", False, PersistentVolume)
VOLUME_CLAIM = Kind("PersistentVolumeClaim", "v1", "persistentvolumeclaims", True, PersistentVolumeClaim)
STORAGE_CLASS = Kind("StorageClass", "storage.k8s.io/v1", "storageclasses", False, StorageClass)
CSI_NODE = Kind("CSINode", "storage.k8s.io/v1", "csinodes", False, CSINode)
VOLUME_ATTACHMENT = Kind("VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", False, VolumeAttachment)
CSI_DRIVER = Kind("CSIDriver", "storage.k8s.io/v1", "csidrivers", False, CSIDriver)
STORAGE_CAPACITY = Kind("CSIStorageCapacity", "storage.k8s.io/v1", "csistoragecapacities", True, CSIStorageCapacity)
PRIORITY_CLASS = Kind("PriorityClass", "scheduling.k8s.io/v1", "priorityclasses", False, PriorityClass)
DISRUPTION_BUDGET = Kind("PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", True, PodDisruptionBudget)
DEPLOYMENT = Kind("Deployment", "apps/v1", "deployments", True, Deployment)
REPLICA_SET = Kind("ReplicaSet", "apps/v1", "replicasets", True, ReplicaSet)
STATEFUL_SET = Kind("StatefulSet", "apps/v1", "statefulsets", True, StatefulSet)
SERVICE = Kind("Service", "v1", "services", True, Service)
ENDPOINT_SLICE = Kind(
    "EndpointSlice",
    "discovery.k8s.io/v1",
    "endpointslices",
    True,
    EndpointSlice,
    selector=f"{MANAGED_BY}={names.ENDPOINTS_MANAGER}",
)
SLICE = Kind("ResourceSlice", DRA, "resourceslices", False, ResourceSlice)
CLASS = Kind("DeviceClass", DRA, "deviceclasses", False, DeviceClass)
CLAIM = Kind("ResourceClaim", DRA, "resourceclaims", True, ResourceClaim)
TEMPLATE = Kind("ResourceClaimTemplate", DRA, "resourceclaimtemplates", True, ResourceClaimTemplate)
TAINT_RULE = Kind("DeviceTaintRule", DRA, "devicetaintrules", False, DeviceTaintRule)
"""A cluster may serve this kind in another version, or not at all: ask the cluster's client."""
SUBNET = Kind("Subnet", names.API_VERSION, "subnets", False, Subnet)
VLAN_POOL = Kind("VlanPool", names.API_VERSION, "vlanpools", False, VlanPool)
CLUSTER = Kind("Cluster", names.API_VERSION, "clusters", False, Cluster)
DAEMON_SET = Kind("DaemonSet", "apps/v1", "daemonsets", True, DaemonSet)
DEVICE_TEMPLATE = Kind("DeviceTemplate", names.API_VERSION, "devicetemplates", True, DeviceTemplate)
MACHINE = Kind("Machine", f"{API_GROUP}/v1beta2", "machines", True, Machine)
WORKLOAD_CLUSTER = Kind("Cluster", MACHINE.api_version, "clusters", True, WorkloadCluster)
GROUPS = tuple(Kind(name, MACHINE.api_version, f"{name.lower()}s", True, NodeGroup) for name in GROUP_KINDS)
"""The kinds of node group. A cluster may serve these and MACHINE in another version: ask the cluster's client."""

DEFINITION = Kind(
    "NetworkAttachmentDefinition",
    "k8s.cni.cncf.io/v1",
    "network-attachment-definitions",
    True,
    NetworkAttachmentDefinition,
)
WHEREABOUTS = "whereabouts.cni.cncf.io/v1alpha1"
IP_POOL = Kind("IPPool", WHEREABOUTS, "ippools", True, IPPool)
IP_RESERVATION = Kind(
    "OverlappingRangeIPReservation", WHEREABOUTS, "overlappingrangeipreservations", True, OverlappingRangeIPReservation
)
IPAM_CLAIM = Kind("IPAMClaim", "k8s.cni.cncf.io/v1alpha1", "ipamclaims", True, IPAMClaim)
KUBEVIRT = f"{kubevirt.GROUP}/v1"
VM = Kind(kubevirt.VM, KUBEVIRT, "virtualmachines", True, kubevirt.VirtualMachine)
VM_INSTANCE = Kind(kubevirt.INSTANCE, KUBEVIRT, "virtualmachineinstances", True, kubevirt.VirtualMachineInstance)
VM_MIGRATION = Kind(
    "VirtualMachineInstanceMigration", KUBEVIRT, "virtualmachineinstancemigrations", True, kubevirt.Migration
)
"""A cluster has these, from DEFINITION on, only if their CRDs are installed."""

POLICIES: tuple[Kind[Any], ...] = (PRIORITY_CLASS, DISRUPTION_BUDGET, CSI_DRIVER, STORAGE_CAPACITY)
PLACEMENT_INPUTS: tuple[Kind[Any], ...] = (
    *(NAMESPACE, *POLICIES, NODE, STORAGE_CLASS, CSI_NODE, VOLUME, VOLUME_CLAIM, VOLUME_ATTACHMENT),
    *(CLASS, SLICE, TEMPLATE, POD, CLAIM),
)
"""The kinds that the scheduling engine reads, in an order in which a cluster can be filled with them."""
BY_NAME: dict[str, Kind[Any]] = {
    kind.name: kind
    for kind in (*PLACEMENT_INPUTS, TAINT_RULE, EVENT, CONFIG_MAP, LEADER_LEASE, STATEFUL_SET, SUBNET, CLUSTER)
}
