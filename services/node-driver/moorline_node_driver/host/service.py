"""Puts the driver together for the node that it runs on."""

import asyncio
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from moorline_common import folders, subjects
from moorline_common import messages as m
from moorline_common.about import about
from moorline_common.bus import Bus
from moorline_common.errors import SettingsError
from moorline_common.service import Health
from moorline_common.tasks import first, nudged
from moorline_kube import slices
from moorline_kube.cache import Cache
from moorline_kube.kubernetes import KubernetesCluster
from moorline_kube.port import FAILURES, ClusterPort
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.meta import OwnerReference
from moorline_model.network_devices import nic_slice, parent_name
from moorline_model.slices import Device
from moorline_node_driver import plugin
from moorline_node_driver.cni import serving
from moorline_node_driver.cni.executing import Binaries
from moorline_node_driver.cni.runtime import Command, Sandbox
from moorline_node_driver.driver import Driver, Machine
from moorline_node_driver.host import links
from moorline_node_driver.host.chaining import Chaining, plugin_binary
from moorline_node_driver.host.offering import HostLink, offered
from moorline_node_driver.policy import Policy
from moorline_node_driver.records import Prepared, Records
from moorline_node_driver.reporting import Reporting

_LOOK_SECONDS = 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    cluster: str
    node: str
    paths: Chaining
    kubelet_dir: Path
    policy: Policy
    kubeconfig: Path | None = None
    cni_plugin: Path | None = None


async def main(bus: Bus, health: Health, *, settings: Settings) -> None:
    async with KubernetesCluster.open(settings.kubeconfig, slices_of=settings.node) as port:
        await serve(bus, health, settings, port)


async def serve(bus: Bus, health: Health, settings: Settings, port: ClusterPort) -> None:
    state_dir = settings.paths.state_dir
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        host = _Host(settings, port, health, about(bus))
    except OSError as error:
        raise SettingsError(f"the node driver must run as root on its node: {error}") from None
    with folders.held(state_dir, SettingsError(f"another node driver is using {state_dir}")):
        reporting = Reporting(bus, settings.cluster)
        machine = Machine(settings.node, host.execute, host.objections)
        driver = Driver(machine, port, Records(state_dir), reporting)

        async def answer_the_agent() -> None:
            async with (
                bus.serving(subjects.RELEASE, driver.release, settings.cluster, settings.node),
                bus.serving(subjects.NODE_HOLDINGS, driver.holdings, settings.cluster, settings.node),
                bus.serving(subjects.DRIVER_HEALTH, host.condition, settings.cluster, settings.node),
            ):
                await asyncio.Future()

        async def answer_the_node() -> None:
            socket = settings.kubelet_dir / "plugins" / names.DRIVER / "dra.sock"
            registry = settings.kubelet_dir / "plugins_registry" / f"{names.DRIVER}-reg.sock"
            await host.discovered.wait()
            async with (
                serving.serving(state_dir, driver),
                plugin.serving(socket, lambda _: driver),
                plugin.registered(registry, socket, host.kubelet_said),
            ):
                await host.publish()

        await first(host.discover(), host.cache.run(), reporting.run(), answer_the_agent(), answer_the_node())


class _Host:
    def __init__(self, settings: Settings, port: ClusterPort, health: Health, own: m.About) -> None:
        self._settings, self._port, self._health = settings, port, health
        self._condition = m.DriverHealth(
            own,
            registration_fault=f"no kubelet has called at {settings.kubelet_dir / 'plugins_registry'}",
            chain_fault="the driver sets it up once it has reached the API server",
            slice_fault="the driver has yet to list its ResourceSlices",
        )
        self._kernel, self._binary = links.kernel_support(), plugin_binary(settings.cni_plugin)
        self._links: list[HostLink] = []
        self._changed, self.discovered = asyncio.Event(), asyncio.Event()
        self.cache = Cache(port, [kinds.SLICE])
        self.cache.listen(kinds.SLICE, lambda _old, _new: self._changed.set())
        settings.paths.install(self._binary)

    async def condition(self, _: m.Empty) -> m.DriverHealth:
        return self._condition

    def kubelet_said(self, objection: str) -> None:
        self._condition = replace(self._condition, registration_fault=objection)

    def objections(self, record: Prepared) -> Iterator[str]:
        if problem := self._settings.paths.ensure(self._binary):
            yield problem
        nics = set(map(parent_name, self._offers()))
        for attachment in record.lease.attachments:
            yield from self._settings.policy.objections(attachment, record.configs[attachment.interface], nics)

    async def execute(self, command: Command, sandbox: Sandbox, interface: str, config: Json) -> Json:
        result = await Binaries(self._settings.paths.bin_dir)(command, sandbox, interface, config)
        if (command, config["type"]) == ("DEL", "host-device"):  # it comes back down, and would not be offered again
            await asyncio.to_thread(links.bring_up, config["device"])
        return result

    async def discover(self) -> None:
        async for self._links in links.following():
            self.discovered.set()
            self._changed.set()

    async def publish(self) -> None:
        """NICs are offered only while the chained plugin is in place. The kubelet wipes the slice when it starts."""
        await self.cache.filled()
        told = None
        while True:
            chain_fault = slice_fault = ""
            try:
                chain_fault = self._settings.paths.ensure(self._binary) or ""
                await self._write_slice([] if chain_fault else self._offers())
            except OSError as error:
                chain_fault = str(error)
            except FAILURES as error:
                slice_fault = str(error)
            self._condition = replace(self._condition, chain_fault=chain_fault, slice_fault=slice_fault)
            problem = slice_fault or chain_fault
            if problem and problem != told:
                log.warning("offering no NICs: %s", problem)
            told, self._health.ready = problem, not problem
            await nudged(self._changed, _LOOK_SECONDS)

    def _offers(self) -> list[Device]:
        def present(name: str) -> bool:
            return os.access(self._settings.paths.bin_dir / name, os.X_OK)

        working = {kind for kind in self._kernel if present(kind) and present("static")}
        return offered(self._links, self._settings.policy, working)

    async def _write_slice(self, nics: list[Device]) -> None:
        node, published = self._settings.node, self.cache.of(kinds.SLICE).values()
        ours = [
            each for each in published if each.spec.node_name == node and names.PUBLISHER_LABEL in each.metadata.labels
        ]
        wanted = nic_slice(node, nics)
        owners = ours[0].metadata.owner_references if ours else ()
        if nics and not owners and (owner := await self._port.get(kinds.NODE, ("", node))):
            owners = (OwnerReference("Node", node, owner.uid, True, "v1"),)  # so that the slice goes with the node
        wanted = replace(wanted, metadata=replace(wanted.metadata, owner_references=owners))
        await slices.publish(self._port, self.cache, [wanted] if nics else [], ours)
