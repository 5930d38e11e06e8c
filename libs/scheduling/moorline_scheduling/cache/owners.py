"""Finds who keeps a pod's addresses, and whether the pod may have them now.

An allocation has one pod at a time. Only the target of a VM's live migration shares it with the source, and a pod is
believed to be that only if KubeVirt's own objects say so.
"""

import contextlib
from dataclasses import dataclass
from typing import Protocol, TypeVar

from msgspec.structs import replace

from moorline_model import names
from moorline_model.k8s import kubevirt
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.kubevirt import Migration, VirtualMachineInstance
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.multus import IPAMClaim
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.stateful_sets import ordinal_of
from moorline_model.kinds import Namespace
from moorline_model.multus.annotation import IPAM_CLAIM
from moorline_model.multus.managed_pods import readable_selections
from moorline_model.network.allocations import HeldInterface
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease, Owner, lease_of
from moorline_model.network.segments import ANY_SEGMENT
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.allocations import AllocationCache
from moorline_scheduling.cache.multus_pods import MultusPods
from moorline_scheduling.cache.networks_claims import NetworksClaims
from moorline_scheduling.cache.pods import PodIndex
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.resolved_pod import MigrationSource, Ownership

T = TypeVar("T", bound=Object)


class Objects(Protocol):
    def __call__(self, kind: type[T]) -> dict[Key, T]: ...


@dataclass(frozen=True)
class Owners:
    objects: Objects
    pods: PodIndex
    multus_pods: MultusPods
    networks_claims: NetworksClaims
    allocations: AllocationCache
    address_cache: AddressCache

    def of_pending(self, pod: Pod) -> Ownership | None:
        """Returns what a pending pod inherits, or None if its addresses are its own. Raises PodRejected."""
        instance = self._instance_of(pod)
        ownership = Ownership(_vm_of(instance) if instance else self.member_of(pod), self._ipam_claims(pod, instance))
        if not ownership.owners:
            return None
        others = self._other_leases(pod, ownership)
        source = self._source_of(pod, instance, others) if instance else None
        for owner, lease in others:
            if not (source and lease.pod_uid == source.uid):
                holder = f"{lease.pod}, another migration's target" if lease.is_standby else lease.pod
                problem = f"{owner} are with pod {holder}, until node {lease.node} confirms that it is gone"
                raise PodRejected.pending(ReasonCode.STILL_ATTACHED, problem)
        kept = tuple(held for owner in ownership.owners for held in self._kept_by(pod.namespace, owner))
        return ownership._replace(kept=kept, source=source)

    def of_running(self, pod: Pod) -> Ownership:
        """Returns the owners of a pod that has its lease already. It has none if that cannot be told."""
        with contextlib.suppress(PodRejected):
            instance = self._instance_of(pod)
            if instance is None:
                return Ownership(self.member_of(pod), self._ipam_claims(pod, None))
            if instance.status.node_name == pod.spec.node_name:
                return Ownership(_vm_of(instance), self._ipam_claims(pod, instance))
        return Ownership(None, {})

    def member_of(self, pod: Pod) -> Owner | None:
        """Returns the StatefulSet member that the pod is, unless it or its namespace has opted out."""
        controller = pod.controller
        if not (controller and (controller.api_version, controller.kind) == ("apps/v1", "StatefulSet")):
            return None
        namespace = self.objects(Namespace).get(("", pod.namespace))
        annotations = (namespace.metadata.annotations if namespace else {}) | pod.metadata.annotations
        has_opted_out = annotations.get(names.KEEP_ADDRESSES, "").lower() == "false"
        if has_opted_out or ordinal_of(pod.name, controller.name) is None:
            return None
        return Owner("StatefulSet", controller.name, controller.uid, member=pod.name)

    def _instance_of(self, pod: Pod) -> VirtualMachineInstance | None:
        """Returns None for a pod that does not say that it runs a VM. Raises PodRejected if one says so falsely."""
        if not kubevirt.poses_as_launcher(pod):
            return None
        controller = kubevirt.controller_of(pod, kubevirt.INSTANCE)
        instance = self.objects(VirtualMachineInstance).get((pod.namespace, controller.name)) if controller else None
        if not (controller and instance and instance.uid == controller.uid) or instance.status.has_ended:
            raise _unverified("the pod is marked as a VM's launcher, but no live VirtualMachineInstance owns it")
        return instance

    def _ipam_claims(self, pod: Pod, instance: VirtualMachineInstance | None) -> dict[str, Owner]:
        """Returns the IPAMClaims that the pod's annotation names, by interface. A VM's serve only that VM."""
        if not pod.networks_claim or IPAM_CLAIM not in pod.metadata.annotations.get(names.MULTUS_NETWORKS, "").lower():
            return {}
        own = {instance.uid, _vm_of(instance).uid} if instance else set()
        owners = {}
        for selection in readable_selections(pod):
            if not (name := selection.settings.get(IPAM_CLAIM)):
                continue
            claim = self.objects(IPAMClaim).get((pod.namespace, name))
            if claim is None:
                raise PodRejected.pending(ReasonCode.CLAIM_MISSING, f"IPAMClaim {name}")
            for vm in claim.metadata.owner_references:
                if vm.kind in (kubevirt.VM, kubevirt.INSTANCE) and vm.uid not in own:
                    raise _unverified(f"IPAMClaim {name} belongs to {vm.kind} {vm.name}, which this pod does not run")
            network = self.networks_claims.network_name(selection.definition)
            if claim.spec.network not in ("", network) or claim.spec.interface not in ("", selection.interface):
                raise _unverified(f"IPAMClaim {name} is not for interface {selection.interface} on network {network}")
            owners[selection.interface] = Owner("IPAMClaim", name, claim.uid)
        return owners

    def _other_leases(self, pod: Pod, ownership: Ownership) -> list[tuple[Owner, NetworkLease]]:
        claims = self.objects(ResourceClaim)
        return [
            (owner, lease)
            for owner in ownership.owners
            for key in self.allocations.attached((pod.namespace, owner))
            if (lease := lease_of(claims[key])) and lease.pod_uid != pod.uid
        ]

    def _source_of(
        self, pod: Pod, instance: VirtualMachineInstance, others: list[tuple[Owner, NetworkLease]]
    ) -> MigrationSource | None:
        """Returns the pod that the VM runs in, if it runs. This pod must then be the target of its migration."""
        node = instance.status.node_name
        if not node and kubevirt.MIGRATION_UID not in pod.metadata.labels:
            return None
        migration = self.objects(Migration).get(
            (pod.namespace, pod.metadata.annotations.get(kubevirt.MIGRATION_NAME, ""))
        )
        is_named = migration and migration.uid == pod.metadata.labels.get(kubevirt.MIGRATION_UID)
        if (
            not (node and migration and is_named and migration.spec.vmi_name == instance.name)
            or migration.status.has_ended
        ):
            raise _unverified(
                f"the pod is not the first launcher of VM {instance.name}, nor the target of its migration"
            )
        for _, lease in others:
            if lease.node == node:
                return MigrationSource(lease.pod_uid, node, by_multus=any(one.by_multus for one in lease.attachments))
        for neighbour in self.pods.on_node(node):
            attached = self.multus_pods.by_uid.get(neighbour.uid)
            controller = kubevirt.controller_of(attached.pod, kubevirt.INSTANCE) if attached else None
            if controller and controller.uid == instance.uid:
                return MigrationSource(neighbour.uid, node, by_multus=True)
        return MigrationSource("", node, by_multus=False)

    def _kept_by(self, namespace: str, owner: Owner) -> list[HeldInterface]:
        """Returns the owner's interfaces. An IPAMClaim that was restored from a backup has only its status to show."""
        if allocation := self.allocations.by_owner.get((namespace, owner)):
            return [self._without_lost(held) for held in allocation.interfaces]
        claim = self.objects(IPAMClaim).get((namespace, owner.name)) if owner.kind == "IPAMClaim" else None
        addresses = tuple(map(LeasedAddress, claim.status.ips)) if claim else ()
        try:
            numbers = [leased.number for leased in addresses]
        except ValueError as error:
            raise PodRejected.invalid(f"the status of IPAMClaim {owner.name}: {error}") from None
        shown = Attachment("", "", "", "", "", addresses=addresses, owner=owner)
        return [HeldInterface(shown, ANY_SEGMENT, any_network=True)] if numbers else []

    def _without_lost(self, held: HeldInterface) -> HeldInterface:
        """Leaves out the addresses that went to another cluster while this one was retired."""
        space = self.address_cache.space(held.attachment.network)
        addresses = tuple(
            leased
            for leased in held.attachment.addresses
            if leased.number in space.granted or leased.number not in space.unobtainable
        )
        return replace(held, attachment=replace(held.attachment, addresses=addresses))


def _unverified(problem: str) -> PodRejected:
    return PodRejected.pending(ReasonCode.OWNER_UNVERIFIED, problem)


def _vm_of(instance: VirtualMachineInstance) -> Owner:
    vm = kubevirt.controller_of(instance, kubevirt.VM)
    if vm and vm.name == instance.name:
        return Owner("VirtualMachine", vm.name, vm.uid)
    return Owner("VirtualMachineInstance", instance.name, instance.uid)
