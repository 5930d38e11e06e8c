"""Puts the driver together for the node that it runs on."""

import asyncio
import contextlib

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about
from moorline_common.bus.client import Bus
from moorline_common.errors import SettingsError
from moorline_common.process import Health
from moorline_common.runtime import folder_lock
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import KubeClient
from moorline_kube.rest import RestClient
from moorline_model import names
from moorline_node_driver import dra_plugin
from moorline_node_driver.checkpoint import NodeCheckpoint
from moorline_node_driver.config import DriverConfig
from moorline_node_driver.driver import Driver
from moorline_node_driver.hook import server as hook_server
from moorline_node_driver.host import Host
from moorline_node_driver.nri.plugin import NriPlugin
from moorline_node_driver.publisher import SlicePublisher
from moorline_node_driver.reporter import AgentReporter
from moorline_node_driver.upgrade import remove_chained_plugin


async def main(bus: Bus, health: Health, clock: Clock, *, config: DriverConfig) -> None:
    async with RestClient.open(config.kubeconfig, slices_of=config.node) as client:
        await serve(bus, health, clock, config, client)


async def serve(bus: Bus, health: Health, clock: Clock, config: DriverConfig, client: KubeClient) -> None:
    paths = config.paths
    with contextlib.ExitStack() as held:
        try:
            paths.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            in_use = SettingsError(f"another node driver is using {paths.state_dir}")
            held.enter_context(folder_lock.locked(paths.state_dir, in_use))
            host = Host(config, clock)
            remove_chained_plugin(paths.cni_conf_dir, paths.cni_bin_dir, paths.state_dir)
        except OSError as error:
            raise SettingsError(f"the node driver must run as root on its node: {error}") from None
        reporter = AgentReporter(bus, config.cluster, clock)
        driver = Driver(host, client, NodeCheckpoint(paths.state_dir, clock), reporter, clock)
        runtime = NriPlugin(paths.nri_socket, driver, host.note_nri_fault, clock)
        registry = paths.kubelet_dir / "plugins_registry"
        unregistered = m.DriverHealth(about(bus), registration_fault=f"no kubelet has called at {registry}")
        publisher = SlicePublisher(host, client, health, unregistered, clock)

        async def condition(_: m.Empty) -> m.DriverHealth:
            return replace(
                publisher.condition, runtime_fault=host.runtime_fault(), unguarded_pods=driver.unguarded_pods()
            )

        async def answer_the_agent() -> None:
            async with (
                bus.serving(subjects.RELEASE, driver.release, config.cluster, config.node),
                bus.serving(subjects.TAKE_OVER, driver.take_over, config.cluster, config.node),
                bus.serving(subjects.PROBE, driver.probe, config.cluster, config.node),
                bus.serving(subjects.NODE_HOLDINGS, driver.holdings, config.cluster, config.node),
                bus.serving(subjects.DRIVER_HEALTH, condition, config.cluster, config.node),
            ):
                await asyncio.Future()

        async def answer_the_node() -> None:
            socket = paths.kubelet_dir / "plugins" / names.DRIVER / "dra.sock"
            await host.known()
            async with (
                dra_plugin.serving(socket, lambda _: driver),
                dra_plugin.registered(registry / f"{names.DRIVER}-reg.sock", socket, publisher.note_registration),
            ):
                await publisher.run()

        tidier = PeriodicController("the removal of unused sub-interfaces", driver.tidy, clock, period=None)
        async with hook_server.serving(paths.state_dir, runtime.confirm):
            await run_until_first(
                host.run(), runtime.run(), tidier.run(), reporter.run(), answer_the_agent(), answer_the_node()
            )
