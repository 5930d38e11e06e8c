"""The real node that the driver runs on: its NICs, its CNI plugins, and the ResourceSlice that offers the NICs."""

import asyncio
import logging
import os
from collections.abc import Iterator

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_kube import slices
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.meta import OwnerReference
from moorline_model.k8s.slices import Device
from moorline_model.network.devices import nic_slice, parent_name
from moorline_node_driver.checkpoint import PreparedClaim
from moorline_node_driver.cni.binaries import Binaries
from moorline_node_driver.cni.installer import plugin_binary
from moorline_node_driver.cni.runtime import Command, Sandbox
from moorline_node_driver.config import DriverConfig
from moorline_node_driver.discovery import netlink
from moorline_node_driver.discovery.nics import HostLink, offered

_PUBLISH_SECONDS = 1
log = logging.getLogger(__name__)


class Host:
    def __init__(self, config: DriverConfig, client: KubeClient, health: Health, about: m.About, clock: Clock) -> None:
        """Installs the chained plugin. Raises OSError without root on the node."""
        self.discovered = asyncio.Event()
        self._config = config
        self._client = client
        self._health = health
        self._clock = clock
        self._condition = m.DriverHealth(
            about,
            registration_fault=f"no kubelet has called at {config.kubelet_dir / 'plugins_registry'}",
            chain_fault="the driver sets it up once it has reached the API server",
            slice_fault="the driver has yet to list its ResourceSlices",
        )
        self._logged_fault = ""
        self._kernel_types = netlink.kernel_support()
        self._binary = plugin_binary(config.cni_plugin)
        self._links: list[HostLink] = []
        self._publisher = PeriodicController("the NICs' ResourceSlice", self._publish, clock, period=_PUBLISH_SECONDS)
        self.informer = Informer(client, [kinds.SLICE], clock)
        self.informer.listen(kinds.SLICE, lambda _old, _new: self._publisher.trigger())
        config.paths.install(self._binary)

    async def condition(self, _: m.Empty) -> m.DriverHealth:
        return self._condition

    def note_registration(self, fault: str) -> None:
        self._condition = replace(self._condition, registration_fault=fault)

    def objections(self, record: PreparedClaim) -> Iterator[str]:
        """Yields each reason why this node cannot give the claim its interfaces."""
        if problem := self._config.paths.ensure(self._binary):
            yield problem
        nics = set(map(parent_name, self._offered_nics()))
        for attachment in record.lease.attachments:
            yield from self._config.policy.objections(attachment, record.configs[attachment.interface], nics)

    async def execute(self, command: Command, sandbox: Sandbox, interface: str, config: Json) -> Json:
        """Runs a CNI plugin."""
        result = await Binaries(self._config.paths.bin_dir)(command, sandbox, interface, config)
        if command == "DEL" and config["type"] == "host-device":  # it comes back down, and would not be offered again
            await asyncio.to_thread(netlink.bring_up, config["device"])
        return result

    async def discover(self) -> None:
        async for links in netlink.following(self._clock):
            self._links = links
            self.discovered.set()
            self._publisher.trigger()

    async def keep_published(self) -> None:
        """Keeps the slice as it should be. The kubelet wipes it when it starts."""
        await self.informer.synced()
        await self._publisher.run()

    async def _publish(self) -> None:
        """Offers the NICs, but only while the chained plugin is in place."""
        chain_fault = slice_fault = ""
        try:
            chain_fault = self._config.paths.ensure(self._binary) or ""
            await self._write_slice([] if chain_fault else self._offered_nics())
        except OSError as error:
            chain_fault = str(error)
        except RemoteError as error:
            slice_fault = str(error)
        self._condition = replace(self._condition, chain_fault=chain_fault, slice_fault=slice_fault)
        fault = slice_fault or chain_fault
        if fault and fault != self._logged_fault:
            log.warning("offering no NICs: %s", fault)
        self._logged_fault = fault
        self._health.ready = not fault

    def _offered_nics(self) -> list[Device]:
        def is_installed(plugin: str) -> bool:
            return os.access(self._config.paths.bin_dir / plugin, os.X_OK)

        working = {plugin for plugin in self._kernel_types if is_installed(plugin) and is_installed("static")}
        return offered(self._links, self._config.policy, working)

    async def _write_slice(self, nics: list[Device]) -> None:
        node = self._config.node
        on_node = (piece for piece in self.informer.of(kinds.SLICE).values() if piece.spec.node_name == node)
        ours = [piece for piece in on_node if names.PUBLISHER_LABEL in piece.metadata.labels]
        owners = ours[0].metadata.owner_references if ours else ()
        if nics and not owners and (owner := await self._client.get(kinds.NODE, ("", node))):
            owners = (OwnerReference("Node", node, owner.uid, True, "v1"),)  # so that the slice goes with the node
        wanted = nic_slice(node, nics)
        wanted = replace(wanted, metadata=replace(wanted.metadata, owner_references=owners))
        await slices.publish(self._client, self.informer, [wanted] if nics else [], ours)
