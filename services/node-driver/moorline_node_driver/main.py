"""Puts the driver together for the node that it runs on."""

import asyncio
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about
from moorline_common.bus.client import Bus
from moorline_common.errors import SettingsError
from moorline_common.process import Health
from moorline_common.runtime import folder_lock
from moorline_common.runtime.tasks import nudged, run_until_first
from moorline_kube import slices
from moorline_kube.client import API_ERRORS, KubeClient
from moorline_kube.informer import Informer
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.meta import OwnerReference
from moorline_model.k8s.slices import Device
from moorline_model.network.devices import nic_slice, parent_name
from moorline_node_driver import cni_server, dra_plugin
from moorline_node_driver.checkpoint import NodeCheckpoint, PreparedClaim
from moorline_node_driver.cni.binaries import Binaries
from moorline_node_driver.cni.installer import CniInstaller, plugin_binary
from moorline_node_driver.cni.runtime import Command, Sandbox
from moorline_node_driver.discovery import netlink
from moorline_node_driver.discovery.nics import HostLink, offered
from moorline_node_driver.driver import Driver, NodeBackend
from moorline_node_driver.policy import NodePolicy
from moorline_node_driver.reporter import AgentReporter

_LOOK_SECONDS = 1
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DriverConfig:
    cluster: str
    node: str
    paths: CniInstaller
    kubelet_dir: Path
    policy: NodePolicy
    kubeconfig: Path | None = None
    cni_plugin: Path | None = None


async def main(bus: Bus, health: Health, *, config: DriverConfig) -> None:
    async with RestClient.open(config.kubeconfig, slices_of=config.node) as client:
        await serve(bus, health, config, client)


async def serve(bus: Bus, health: Health, config: DriverConfig, client: KubeClient) -> None:
    state_dir = config.paths.state_dir
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        host = _Host(config, client, health, about(bus))
    except OSError as error:
        raise SettingsError(f"the node driver must run as root on its node: {error}") from None
    with folder_lock.locked(state_dir, SettingsError(f"another node driver is using {state_dir}")):
        reporting = AgentReporter(bus, config.cluster)
        machine = NodeBackend(config.node, host.execute, host.objections)
        driver = Driver(machine, client, NodeCheckpoint(state_dir), reporting)

        async def answer_the_agent() -> None:
            async with (
                bus.serving(subjects.RELEASE, driver.release, config.cluster, config.node),
                bus.serving(subjects.NODE_HOLDINGS, driver.holdings, config.cluster, config.node),
                bus.serving(subjects.DRIVER_HEALTH, host.condition, config.cluster, config.node),
            ):
                await asyncio.Future()

        async def answer_the_node() -> None:
            socket = config.kubelet_dir / "plugins" / names.DRIVER / "dra.sock"
            registry = config.kubelet_dir / "plugins_registry" / f"{names.DRIVER}-reg.sock"
            await host.discovered.wait()
            async with (
                cni_server.serving(state_dir, driver),
                dra_plugin.serving(socket, lambda _: driver),
                dra_plugin.registered(registry, socket, host.kubelet_said),
            ):
                await host.publish()

        await run_until_first(
            host.discover(), host.informer.run(), reporting.run(), answer_the_agent(), answer_the_node()
        )


class _Host:
    def __init__(self, config: DriverConfig, client: KubeClient, health: Health, own: m.About) -> None:
        self._config, self._client, self._health = config, client, health
        self._condition = m.DriverHealth(
            own,
            registration_fault=f"no kubelet has called at {config.kubelet_dir / 'plugins_registry'}",
            chain_fault="the driver sets it up once it has reached the API server",
            slice_fault="the driver has yet to list its ResourceSlices",
        )
        self._kernel, self._binary = netlink.kernel_support(), plugin_binary(config.cni_plugin)
        self._links: list[HostLink] = []
        self._changed, self.discovered = asyncio.Event(), asyncio.Event()
        self.informer = Informer(client, [kinds.SLICE])
        self.informer.listen(kinds.SLICE, lambda _old, _new: self._changed.set())
        config.paths.install(self._binary)

    async def condition(self, _: m.Empty) -> m.DriverHealth:
        return self._condition

    def kubelet_said(self, objection: str) -> None:
        self._condition = replace(self._condition, registration_fault=objection)

    def objections(self, record: PreparedClaim) -> Iterator[str]:
        if problem := self._config.paths.ensure(self._binary):
            yield problem
        nics = set(map(parent_name, self._offers()))
        for attachment in record.lease.attachments:
            yield from self._config.policy.objections(attachment, record.configs[attachment.interface], nics)

    async def execute(self, command: Command, sandbox: Sandbox, interface: str, config: Json) -> Json:
        result = await Binaries(self._config.paths.bin_dir)(command, sandbox, interface, config)
        if (command, config["type"]) == (
            "DEL",
            "host-device",
        ):  # it comes back down, and would not be offered again
            await asyncio.to_thread(netlink.bring_up, config["device"])
        return result

    async def discover(self) -> None:
        async for self._links in netlink.following():
            self.discovered.set()
            self._changed.set()

    async def publish(self) -> None:
        """NICs are offered only while the chained plugin is in place. The kubelet wipes the slice when it starts."""
        await self.informer.filled()
        told = None
        while True:
            chain_fault = slice_fault = ""
            try:
                chain_fault = self._config.paths.ensure(self._binary) or ""
                await self._write_slice([] if chain_fault else self._offers())
            except OSError as error:
                chain_fault = str(error)
            except API_ERRORS as error:
                slice_fault = str(error)
            self._condition = replace(self._condition, chain_fault=chain_fault, slice_fault=slice_fault)
            problem = slice_fault or chain_fault
            if problem and problem != told:
                log.warning("offering no NICs: %s", problem)
            told, self._health.ready = problem, not problem
            await nudged(self._changed, _LOOK_SECONDS)

    def _offers(self) -> list[Device]:
        def present(name: str) -> bool:
            return os.access(self._config.paths.bin_dir / name, os.X_OK)

        working = {kind for kind in self._kernel if present(kind) and present("static")}
        return offered(self._links, self._config.policy, working)

    async def _write_slice(self, nics: list[Device]) -> None:
        node, published = self._config.node, self.informer.of(kinds.SLICE).values()
        ours = [
            each for each in published if each.spec.node_name == node and names.PUBLISHER_LABEL in each.metadata.labels
        ]
        wanted = nic_slice(node, nics)
        owners = ours[0].metadata.owner_references if ours else ()
        if nics and not owners and (owner := await self._client.get(kinds.NODE, ("", node))):
            owners = (OwnerReference("Node", node, owner.uid, True, "v1"),)  # so that the slice goes with the node
        wanted = replace(wanted, metadata=replace(wanted.metadata, owner_references=owners))
        await slices.publish(self._client, self.informer, [wanted] if nics else [], ours)
