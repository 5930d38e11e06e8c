"""Keeps the leases of running pods true to their owners.

A lease gets its owner when it is made. One that is older than that owner, or than this release, gets it here. The
target of a live migration is told here when it has become the VM's only pod.
"""

from msgspec.structs import replace

from moorline_agent.cluster import Cluster, claim_keys, holds
from moorline_agent.controllers.lease_edits import LeaseEditor
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_model import kinds
from moorline_model.k8s import kubevirt
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.network.allocations import owners_in
from moorline_model.network.holdings import Wired, reported_interfaces, wiring_of
from moorline_model.network.leases import Attachment, NetworkLease, Owner, lease_of

_WITH_A_MAC_OF_THEIR_OWN = ("macvlan", "bridge")


class LeaseOwners:
    def __init__(self, cluster: Cluster, bus: Bus, editor: LeaseEditor, clock: Clock) -> None:
        self._cluster = cluster
        self._bus = bus
        self._editor = editor
        self._controller = Controller("the owner of ResourceClaim", self._reconcile, clock, workers=4)

    async def run(self) -> None:
        self._cluster.informer.listen(kinds.POD, lambda _, pod: self._look_at(pod))
        self._cluster.informer.listen(kinds.CLAIM, self._on_claim)
        if self._cluster.has(kinds.VM_INSTANCE):
            self._cluster.informer.listen(kinds.VM_INSTANCE, self._on_instance)
        await self._controller.run()

    def _look_at(self, pod: Pod | None) -> None:
        controller = pod.controller if pod and pod.spec.node_name else None
        if pod and controller and controller.kind in (kinds.STATEFUL_SET.name, kubevirt.INSTANCE):
            for key in claim_keys(pod):
                self._controller.add(key)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for owner in owners_in(old) - owners_in(new):
            for key in self._cluster.state.allocations.attached(owner):
                self._controller.add(key)
        if new and new.status.devices and (lease := lease_of(new)):
            self._look_at(self._cluster.pod((new.namespace, lease.pod)))

    def _on_instance(self, _old: Object | None, new: Object | None) -> None:
        for key in self._cluster.launchers_of[new.key] if new else ():
            self._look_at(self._cluster.pod(key))

    async def _reconcile(self, key: Key) -> None:
        claim = self._cluster.claim(key)
        lease = lease_of(claim) if claim else None
        if not (claim and lease) or (wanted := self._wanted(claim, lease)) == lease:
            return
        subject = m.ClaimOnNode(key, claim.uid, lease.pod_uid)
        if lease.is_standby and not wanted.is_standby:
            await self._bus.call(subjects.TAKE_OVER, subject, self._cluster.name, lease.node)
        async with self._editor.editing(subject, lease.node) as held:
            if held and held[1] == lease:
                await self._editor.swap(held[0], wanted)

    def _wanted(self, claim: ResourceClaim, lease: NetworkLease) -> NetworkLease:
        state = self._cluster.state
        pod = self._cluster.pod((claim.namespace, lease.pod))
        if not (pod and holds(pod, lease) and pod.spec.node_name):
            return lease
        ownership = state.owners.of_running(pod)
        attached = (self._cluster.claim(key) for owner in owners_in(claim) for key in state.allocations.attached(owner))
        is_shared = any(other and (theirs := lease_of(other)) and theirs.pod_uid != pod.uid for other in attached)
        if ownership.workload is None or is_shared:
            return lease
        macs = {name: data.hardware_address for name, data in reported_interfaces(claim).items()}
        attachments = []
        for wired in wiring_of(claim):
            name = wired.attachment.interface
            attachments.append(_owned(wired, ownership.of_interface(name), macs.get(name, "")))
        return replace(lease, attachments=tuple(attachments))


def _owned(wired: Wired, owner: Owner | None, reported_mac: str) -> Attachment:
    """Returns the attachment with its owner, who keeps the MAC that the plugin has made up."""
    attachment, interface = wired
    is_made_up = attachment.plugin in _WITH_A_MAC_OF_THEIR_OWN and not (interface and interface.mac)
    mac = attachment.mac or (reported_mac if is_made_up and not attachment.by_multus else "")
    return replace(attachment, owner=owner, mac=mac, standby=False)
