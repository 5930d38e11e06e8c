"""Cluster API's node groups, and the objects that say what a new node of one would be."""

from typing import Any

from msgspec import field

from moorline_model.k8s.meta import Api, Object, ObjectMeta, Open
from moorline_model.k8s.nodes import Taint
from moorline_model.k8s.readiness import ResourceStatus
from moorline_model.k8s.slices import CounterSet, Device

API_GROUP = "cluster.x-k8s.io"
INFRASTRUCTURE_GROUP = f"infrastructure.{API_GROUP}"
GROUP_KINDS = ("MachineDeployment", "MachineSet", "MachinePool")


class MachineTaint(Taint, frozen=True):
    UNREAD = "propagation"


class InfrastructureRef(Open, frozen=True):
    kind: str = ""
    name: str = ""
    api_group: str = ""
    api_version: str = ""
    """v1beta1 has this in place of `apiGroup`."""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.rpartition("/")[0] or INFRASTRUCTURE_GROUP


class MachineSpec(Open, frozen=True):
    infrastructure_ref: InfrastructureRef = InfrastructureRef()
    taints: tuple[MachineTaint, ...] = ()
    provider_id: str = field(default="", name="providerID")
    cluster_name: str = ""
    failure_domain: str = ""


class NodeRef(Open, frozen=True):
    name: str = ""


class MachineFailure(Open, frozen=True):
    failure_reason: str = ""
    failure_message: str = ""


class DeprecatedStatus(Open, frozen=True):
    v1beta1: MachineFailure = MachineFailure()


class MachineStatus(MachineFailure, frozen=True):
    node_ref: NodeRef = NodeRef()
    phase: str = ""
    deprecated: DeprecatedStatus = DeprecatedStatus()

    @property
    def has_failed(self) -> bool:
        """From v1.11 on, Cluster API still passes on a provider's failure, but no longer sets the phase for it."""
        failures = (self, self.deprecated.v1beta1)
        return self.phase == "Failed" or any(one.failure_reason or one.failure_message for one in failures)


class Machine(Object, frozen=True):
    spec: MachineSpec = MachineSpec()
    status: MachineStatus = MachineStatus()


class MachineTemplate(Open, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: MachineSpec = MachineSpec()


class GroupSpec(Open, frozen=True):
    replicas: int | None = None
    template: MachineTemplate = MachineTemplate()
    cluster_name: str = ""
    provider_ids: tuple[str, ...] = field(default=(), name="providerIDList")
    failure_domains: tuple[str, ...] = ()


class GroupStatus(Open, frozen=True):
    replicas: int = 0


class NodeGroup(Object, frozen=True):
    """A MachineDeployment, MachineSet or MachinePool."""

    kind: str = ""
    spec: GroupSpec = GroupSpec()
    status: GroupStatus = GroupStatus()
    api_version: str = ""

    def own_key(self, name: str) -> str:
        """Returns the key of a Cluster API label or annotation. Its prefix is the API group, which can be renamed."""
        return f"{self.api_version.rpartition('/')[0] or API_GROUP}/{name}"

    @property
    def cluster_name(self) -> str:
        return self.spec.cluster_name or self.metadata.labels.get(self.own_key("cluster-name"), "")

    @property
    def failure_domain(self) -> str:
        """Returns the failure domain of every new node, or nothing if they have several or none."""
        listed = self.spec.failure_domains
        return self.spec.template.spec.failure_domain or (listed[0] if len(listed) == 1 else "")

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def is_owned(self) -> bool:
        """Returns whether this is a MachineDeployment's MachineSet, which is not a group of its own."""
        return self.owner is not None

    @property
    def owner(self) -> str | None:
        """Returns the name of the MachineDeployment that owns this object, if one does."""
        return next((owner.name for owner in self.metadata.owner_references if owner.kind == "MachineDeployment"), None)


class TopologyGroup(Open, frozen=True):
    name: str = ""
    replicas: int | None = None


class Workers(Open, frozen=True):
    machine_deployments: tuple[TopologyGroup, ...] = ()
    machine_pools: tuple[TopologyGroup, ...] = ()


class Topology(Open, frozen=True):
    workers: Workers = Workers()


class WorkloadClusterSpec(Open, frozen=True):
    paused: bool = False
    topology: Topology = Topology()


class WorkloadCluster(Object, frozen=True):
    """Cluster API's Cluster."""

    spec: WorkloadClusterSpec = WorkloadClusterSpec()

    def sets_replicas_of(self, group: NodeGroup) -> bool:
        """Returns whether the Cluster's topology gives the group's replicas, and so would undo any other value."""
        workers = self.spec.topology.workers
        is_pool = group.kind == "MachinePool"
        name = group.metadata.labels.get(f"topology.{group.own_key('pool-name' if is_pool else 'deployment-name')}")
        listed = workers.machine_pools if is_pool else workers.machine_deployments
        return any(entry.name == name and entry.replicas is not None for entry in listed)


class Platform(Open, frozen=True):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Open, frozen=True):
    capacity: dict[str, Any] = {}
    node_info: Platform = Platform()


class InfrastructureTemplate(Object, frozen=True):
    """Any provider's machine template. Its status may give the capacity and platform of a new node."""

    UNREAD = None
    kind: str = ""
    status: InfrastructureStatus = InfrastructureStatus()


class TemplateInterface(Api, frozen=True):
    name: str
    capabilities: tuple[str, ...] | None = None
    vlans: str = "1-4094"


class TemplateSlice(Api, frozen=True):
    driver: str
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()


class DeviceTemplateSpec(Api, frozen=True):
    interfaces: tuple[TemplateInterface, ...] = ()
    slices: tuple[TemplateSlice, ...] = ()


class DeviceTemplate(Object, frozen=True):
    """Declares the devices of each new node of the group with this name and namespace."""

    spec: DeviceTemplateSpec = DeviceTemplateSpec()
    status: ResourceStatus = ResourceStatus()
