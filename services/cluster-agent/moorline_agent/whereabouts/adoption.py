"""Answers a node on which Multus has given a pod other addresses than its lease has.

That happens when whereabouts' DEL or reconciler has removed the pod's entry and the next ADD came before it was back,
and when the definition has been edited since the pod was placed. The lease takes over what the pod got, if that is free
and the cluster's to give. Otherwise the lease is made good, and the node has the sandbox made again.
"""

import asyncio
import contextlib

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.lease_edits import RELEASED, LeaseEditor
from moorline_agent.whereabouts.leased import leased_by
from moorline_agent.whereabouts.pools import WhereaboutsPools
from moorline_agent.whereabouts.writer import PoolWriter
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.logs import DecisionLog
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import Pod
from moorline_model.multus.interfaces import interface_for
from moorline_model.multus.managed_pods import readable_selections
from moorline_model.network.addresses import format_address
from moorline_model.network.cni import Interface
from moorline_model.network.grants import AddressRequest
from moorline_model.network.holdings import Wired, shown_by, wiring_of
from moorline_model.network.leases import Attachment, LeasedAddress, NetworkLease
from moorline_model.network.subnets import Subnet
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.network.address_choice import pick
from moorline_scheduling.network.needs import InterfaceAddresses

_NODE_SLICES = "node_slice_size"
"""With this key, whereabouts gives from the node's own slice, and never finds Moorline's entry."""
_log = DecisionLog(__name__)


class _Objection(Exception):
    """Says why a pod may not keep an address."""


class AddressAdoption:
    def __init__(
        self,
        *,
        cluster: Cluster,
        bus: Bus,
        pools: WhereaboutsPools,
        writer: PoolWriter,
        editor: LeaseEditor,
        grants: GrantSync,
        events: EventRecorder,
    ) -> None:
        self._cluster = cluster
        self._bus = bus
        self._pools = pools
        self._writer = writer
        self._editor = editor
        self._grants = grants
        self._events = events

    async def run(self) -> None:
        async with self._bus.serving(subjects.FOUND, self.decide, self._cluster.name):
            await asyncio.Future()

    async def decide(self, found: m.FoundAddresses, node: str) -> m.Adoption:
        async with self._editor.editing(found.subject, node) as held:
            pod = self._cluster.pod((held[0].namespace, held[1].pod)) if held else None
            if not (held and pod and pod.networks_claim == held[0].name):
                return m.Adoption(RELEASED)
            claim, lease = held
            given = {interface.name: interface.addresses for interface in found.interfaces}
            refusal = ""
            try:
                attachments = [self._adopted(pod, wired, given) for wired in wiring_of(claim)]
            except _Objection as objection:
                refusal = str(objection)
                attachments = self._made_good(pod, claim)
            await self._editor.swap(claim, changed := replace(lease, attachments=tuple(attachments)))
        await self._tell(pod, lease, changed, refusal)
        return m.Adoption(refusal)

    async def _tell(self, pod: Pod, old: NetworkLease, new: NetworkLease, refusal: str) -> None:
        addresses = [format_address(address) for _, address in new.addresses]
        if refusal:
            _log.info("adoption-refused", pod.key, cluster=self._cluster.name, node=new.node, reason=refusal)
        elif old.addresses != new.addresses:
            _log.info("addresses-adopted", pod.key, cluster=self._cluster.name, node=new.node, addresses=addresses)
            message = (
                f"Multus gave the pod other addresses than were reserved. Its lease now has {', '.join(addresses)}."
            )
            await self._events.warning(pod, "AddressAdopted", message)

    def _current_interface(self, pod: Pod, wired: Wired) -> Interface | None:
        """Returns what Multus makes now. It reads the definition anew for each sandbox."""
        definitions = self._cluster.state.objects(NetworkAttachmentDefinition)
        for selection in readable_selections(pod):
            if selection.interface == wired.attachment.interface and selection.definition in definitions:
                return interface_for(definitions[selection.definition], selection)
        return wired.interface

    def _adopted(self, pod: Pod, wired: Wired, given: dict[str, tuple[str, ...]]) -> Attachment:
        """Returns the attachment with the addresses that it was given. Raises _Objection."""
        attachment = replace(wired.attachment, by_multus=True)
        if attachment.interface not in given:
            return attachment
        interface = self._current_interface(pod, wired)
        if not (interface and interface.ipam):
            return replace(attachment, addresses=())
        network = attachment.network if interface.ipam.any_network else interface.ipam.network
        leased = {one.number: one for one in attachment.addresses if network == attachment.network}
        self._check_kept(pod, attachment, interface, {LeasedAddress(one).number for one in given[attachment.interface]})
        addresses = []
        for found in map(LeasedAddress, given[attachment.interface]):
            if found.number in leased:
                addresses.append(replace(leased[found.number], address=found.address))
            else:
                subnet = self._check(pod, interface, network, found.number)
                addresses.append(replace(found, subnet=subnet.name if subnet else None))
        return replace(attachment, network=network, addresses=tuple(addresses))

    def _check_kept(self, pod: Pod, attachment: Attachment, interface: Interface, given: set[int]) -> None:
        """Raises _Objection if the pod lacks an address that its peers know, and that a new sandbox would get."""
        if not (
            attachment.owner and (attachment.reused or pod.has_started) and interface.ipam and interface.definition
        ):
            return
        namespace, _, name = interface.definition.name.partition("/")
        definition = self._cluster.state.objects(NetworkAttachmentDefinition).get((namespace, name))
        if definition is None or _NODE_SLICES in definition.spec.config.lower():
            return
        for leased in leased_by(self._cluster.claim((pod.namespace, pod.networks_claim or ""))):
            is_offered = any(leased.address in one.allowed for one in interface.ipam.ranges)
            is_missing = leased.interface == attachment.interface and leased.address not in given
            if (
                is_missing
                and is_offered
                and leased.network == interface.ipam.network
                and not self._writer.is_lost(leased)
            ):
                raise _Objection(f"{attachment.owner} keeps {format_address(leased.address)}")

    def _check(self, pod: Pod, interface: Interface, network: str, address: int) -> Subnet | None:
        """Returns the Subnet of an address that the pod may have, if it is in one. Raises _Objection."""
        state = self._cluster.state
        space = state.address_cache.space(network)
        text = format_address(address)
        own = self._pools.holds_for(network, address, "/".join(pod.key))
        own += sum(shown.value == address for shown in shown_by(pod))
        if space.segments.uses(address) > own or address in space.plan.reserved:
            raise _Objection(f"{text} is taken")
        if role := space.plan.role_of(address):
            raise _Objection(f"{text} is {role}")
        if (address in interface.gateways or address in space.gateways) and not interface.fixes(address):
            raise _Objection(f"{text} is a gateway")
        owners = [owner for owner in space.plan.owners(address) if owner.governs or not owner.only_reserves]
        if not owners:
            return None
        node = state.table.get(pod.spec.node_name)
        for owner in owners:
            is_offered = address in space.plan.usable[owner.name] or interface.fixes(address)
            reaches = node is not None and owner.reaches_node(state.name, node)
            if is_offered and reaches and owner.admits(pod.namespace) and address in space.granted:
                return owner
        raise _Objection(f"Subnet {owners[0].name} does not give {text} to this pod in this cluster")

    def _made_good(self, pod: Pod, claim: ResourceClaim) -> list[Attachment]:
        """Returns the attachments, each with addresses that whereabouts can hand to the pod's next sandbox."""
        lost = {leased.address for leased in leased_by(claim) if self._writer.is_lost(leased)}
        attachments = []
        with self._cluster.state.simulate():
            for wired in wiring_of(claim):
                attachment = replace(wired.attachment, by_multus=True)
                interface = self._current_interface(pod, wired)
                if interface and interface.ipam and interface.ipam.ranges:
                    with contextlib.suppress(PodRejected):
                        attachment = self._renewed(pod, attachment, interface, lost)
                attachments.append(attachment)
        return attachments

    def _renewed(self, pod: Pod, attachment: Attachment, interface: Interface, lost: set[int]) -> Attachment:
        """Gives the attachment one address of each range: the one that it has, or else a free one if there is any."""
        assert interface.ipam
        state, network = self._cluster.state, interface.ipam.network
        space = state.address_cache.space(network)
        node = state.table.get(pod.spec.node_name)
        addressing = InterfaceAddresses(attachment.request, interface, space, state.name, pod.namespace, state.mentions)
        kept = [one for one in attachment.addresses if network == attachment.network and one.number not in lost]
        addresses = []
        for need in addressing.needs():
            if old := next((one for one in kept if any(one.number in each.window for each in need.sources)), None):
                kept.remove(old)
                addresses.append(old)
                continue
            picked = pick(
                [need._replace(namespace="")], lambda subnet: node is not None and subnet.reaches_node(state.name, node)
            )
            if isinstance(picked, Shortage):
                self._grants.want(AddressRequest(network, source.window, 1) for source in need.sources if source.subnet)
                continue
            addresses.append(picked[0].leased)
            space.hold(picked[0].address, +1)  # so that the pod's next need does not pick it too
            state.changes.on_undo(space.hold, picked[0].address, -1)
        return replace(attachment, network=network, addresses=tuple(addresses))
