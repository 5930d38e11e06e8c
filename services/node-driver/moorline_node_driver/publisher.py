"""Keeps the node's ResourceSlice as it should be, and knows how healthy the driver is."""

import logging

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.tasks import task_scope
from moorline_kube import slices
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.codec import canonical
from moorline_model.k8s.meta import OwnerReference
from moorline_model.network.devices import nic_slice
from moorline_node_driver.discovery.offer import Offer
from moorline_node_driver.host import Host

_PUBLISH_SECONDS = 1
log = logging.getLogger(__name__)


class SlicePublisher:
    def __init__(self, host: Host, client: KubeClient, health: Health, condition: m.DriverHealth, clock: Clock) -> None:
        self.condition = replace(condition, slice_fault="the driver has yet to list its ResourceSlices")
        self._host = host
        self._client = client
        self._health = health
        self._logged_fault = ""
        self._controller = PeriodicController("the NICs' ResourceSlice", self._publish, clock, period=_PUBLISH_SECONDS)
        self._informer = Informer(client, [kinds.SLICE], clock)
        self._informer.listen(kinds.SLICE, lambda _old, _new: self._controller.trigger())  # a kubelet wipes it at start
        host.on_change(self._controller.trigger)

    async def run(self) -> None:
        async with task_scope() as tasks:
            tasks.create_task(self._informer.run())
            await self._informer.synced()
            await self._controller.run()

    def note_registration(self, fault: str) -> None:
        self.condition = replace(self.condition, registration_fault=fault)

    async def _publish(self) -> None:
        """Offers the NICs, but only while the container runtime calls the driver and can run its hook."""
        runtime_fault = self._host.runtime_fault()
        slice_fault = ""
        try:
            await self._write(None if runtime_fault else self._host.offer())
        except RemoteError as error:
            slice_fault = str(error)
        self.condition = replace(self.condition, slice_fault=slice_fault)
        fault = slice_fault or runtime_fault
        if fault and fault != self._logged_fault:
            log.warning("offering no NICs: %s", fault)
        self._logged_fault = fault
        self._health.ready = not fault

    async def _write(self, offer: Offer | None) -> None:
        """A node with no NIC to offer has a slice too, since definitions may use its other links."""
        node = self._host.name
        on_node = (piece for piece in self._informer.of(kinds.SLICE).values() if piece.spec.node_name == node)
        ours = [piece for piece in on_node if names.PUBLISHER_LABEL in piece.metadata.labels]
        if offer is None:
            await slices.publish(self._client, self._informer, [], ours)
            return
        owners = ours[0].metadata.owner_references if ours else ()
        if not owners and (owner := await self._client.get(kinds.NODE, ("", node))):
            owners = (OwnerReference("Node", node, owner.uid, True, "v1"),)  # so that the slice goes with the node
        wanted = nic_slice(node, offer.nics, support=canonical(offer.support).decode())
        wanted = replace(wanted, metadata=replace(wanted.metadata, owner_references=owners))
        await slices.publish(self._client, self._informer, [wanted], ours)
