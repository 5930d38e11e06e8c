"""Cluster API's node groups, and the objects that say what a new node of one would be."""

from typing import Any

from moorline_model.meta import Api, Object, ObjectMeta, Open
from moorline_model.nodes import Taint
from moorline_model.slices import CounterSet, Device

API_GROUP = "cluster.x-k8s.io"
INFRASTRUCTURE_GROUP = f"infrastructure.{API_GROUP}"
GROUP_KINDS = ("MachineDeployment", "MachineSet", "MachinePool")


class MachineTaint(Taint, frozen=True):
    UNREAD = "propagation"


class InfrastructureRef(Open, frozen=True):
    kind: str = ""
    name: str = ""


class MachineSpec(Open, frozen=True):
    infrastructure_ref: InfrastructureRef = InfrastructureRef()
    taints: tuple[MachineTaint, ...] = ()


class MachineTemplate(Open, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: MachineSpec = MachineSpec()


class GroupSpec(Open, frozen=True):
    replicas: int | None = None
    template: MachineTemplate = MachineTemplate()


class NodeGroup(Object, frozen=True):
    kind: str = ""
    spec: GroupSpec = GroupSpec()

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"

    @property
    def is_owned(self) -> bool:
        """A MachineSet of a MachineDeployment is not a group of its own."""
        return any(owner.kind == "MachineDeployment" for owner in self.metadata.owner_references)


class Platform(Open, frozen=True):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Open, frozen=True):
    capacity: dict[str, Any] = {}
    node_info: Platform = Platform()


class InfrastructureTemplate(Object, frozen=True):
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
    """The devices of each new node of the group with this name and namespace."""

    spec: DeviceTemplateSpec = DeviceTemplateSpec()
