"""The kinds that the engine only looks up: the event for a change to one, and what one says about networks."""

from collections.abc import Iterable

from moorline_model.k8s.claims import DeviceClass, ResourceClaimTemplate
from moorline_model.k8s.disruption import PodDisruptionBudget, PriorityClass
from moorline_model.k8s.kubevirt import Migration, VirtualMachineInstance
from moorline_model.k8s.meta import Object
from moorline_model.k8s.multus import IPAMClaim, NetworkAttachmentDefinition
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
from moorline_model.kinds import Namespace
from moorline_model.multus.interfaces import interface_for
from moorline_model.network.cni import Interface
from moorline_model.network.mentions import Mention, configs_in, interfaces_in, mentions_in, mentions_of
from moorline_model.network.vlan_pools import VlanPool
from moorline_scheduling.events import ClusterEvent

EVENTS: dict[type[Object], ClusterEvent] = {
    DeviceClass: ClusterEvent.DEVICES_CHANGED,
    DeviceTaintRule: ClusterEvent.DEVICES_CHANGED,
    ResourceClaimTemplate: ClusterEvent.CLAIM_CHANGED,
    NetworkAttachmentDefinition: ClusterEvent.CLAIM_CHANGED,
    IPAMClaim: ClusterEvent.CLAIM_CHANGED,
    VirtualMachineInstance: ClusterEvent.CLAIM_CHANGED,
    Migration: ClusterEvent.CLAIM_CHANGED,
    VlanPool: ClusterEvent.DEVICES_CHANGED,
    PersistentVolume: ClusterEvent.VOLUME_CHANGED,
    PersistentVolumeClaim: ClusterEvent.VOLUME_CHANGED,
    StorageClass: ClusterEvent.VOLUME_CHANGED,
    CSINode: ClusterEvent.VOLUME_CHANGED,
    VolumeAttachment: ClusterEvent.VOLUME_CHANGED,
    CSIDriver: ClusterEvent.VOLUME_CHANGED,
    CSIStorageCapacity: ClusterEvent.VOLUME_CHANGED,
    PriorityClass: ClusterEvent.POLICY_CHANGED,
    PodDisruptionBudget: ClusterEvent.POLICY_CHANGED,
    Namespace: ClusterEvent.NAMESPACE_CHANGED,
}


def interface_of(
    definition: NetworkAttachmentDefinition | None, template: ResourceClaimTemplate | None
) -> Interface | None:
    """Returns what the definition makes, or else the template of the same name, which was converted from it."""
    if definition:
        return interface_for(definition)
    interfaces = list(interfaces_in(configs_in(template))) if template else []
    return interfaces[0] if len(interfaces) == 1 else None


def mentions(value: Object | None) -> Iterable[Mention]:
    if isinstance(value, NetworkAttachmentDefinition):
        interface = interface_for(value)
        return mentions_of(interface, value.namespace) if interface else ()
    return mentions_in(value) if value else ()
