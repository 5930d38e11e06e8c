"""Puts the driver together for the node that it runs on."""

import asyncio

from moorline_common import subjects
from moorline_common.bus.about import about
from moorline_common.bus.client import Bus
from moorline_common.errors import SettingsError
from moorline_common.process import Health
from moorline_common.runtime import folder_lock
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import KubeClient
from moorline_kube.rest import RestClient
from moorline_model import names
from moorline_node_driver import cni_server, dra_plugin
from moorline_node_driver.checkpoint import NodeCheckpoint
from moorline_node_driver.config import DriverConfig
from moorline_node_driver.driver import Driver, NodeBackend
from moorline_node_driver.host import Host
from moorline_node_driver.reporter import AgentReporter


async def main(bus: Bus, health: Health, clock: Clock, *, config: DriverConfig) -> None:
    async with RestClient.open(config.kubeconfig, slices_of=config.node) as client:
        await serve(bus, health, clock, config, client)


async def serve(bus: Bus, health: Health, clock: Clock, config: DriverConfig, client: KubeClient) -> None:
    state_dir = config.paths.state_dir
    try:
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        host = Host(config, client, health, about(bus), clock)
    except OSError as error:
        raise SettingsError(f"the node driver must run as root on its node: {error}") from None
    with folder_lock.locked(state_dir, SettingsError(f"another node driver is using {state_dir}")):
        reporter = AgentReporter(bus, config.cluster, clock)
        backend = NodeBackend(name=config.node, execute=host.execute, objections=host.objections)
        driver = Driver(backend, client, NodeCheckpoint(state_dir, clock), reporter)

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
                dra_plugin.registered(registry, socket, host.note_registration),
            ):
                await host.keep_published()

        await run_until_first(
            host.discover(), host.informer.run(), reporter.run(), answer_the_agent(), answer_the_node()
        )
