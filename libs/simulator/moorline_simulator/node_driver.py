"""Puts the node driver together, for the simulated nodes of one cluster."""

import asyncio
import contextlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about
from moorline_common.bus.client import Bus
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_kube.rest import RestClient
from moorline_model import kinds
from moorline_model.k8s.nodes import Node
from moorline_node_driver import dra_plugin
from moorline_node_driver.driver import Driver
from moorline_node_driver.reporter import AgentReporter
from moorline_simulator.client import SimulatedClient
from moorline_simulator.kubelet import NODE_KEY, SimulatedKubelet
from moorline_simulator.nodes import SimulatedNodes


@dataclass(frozen=True)
class SimulatedDriverConfig:
    cluster: str
    state_dir: Path
    kubeconfig: Path | None = None
    """None for a simulated cluster, which its agent holds."""
    links: tuple[str, ...] = ()
    """The NICs of a node that has neither a slice nor an annotation to say otherwise."""


async def main(bus: Bus, health: Health, clock: Clock, *, config: SimulatedDriverConfig) -> None:
    if config.kubeconfig is None:
        return await run_on(SimulatedClient.over(bus, config.cluster), bus, health, clock, config)
    async with RestClient.open(config.kubeconfig) as client:
        return await run_on(client, bus, health, clock, config)


async def run_on(client: KubeClient, bus: Bus, health: Health, clock: Clock, config: SimulatedDriverConfig) -> None:
    async with contextlib.AsyncExitStack() as stack:
        informer = Informer(client, (kinds.NODE, kinds.SLICE, kinds.POD), clock)

        def covers(node: Node) -> bool:
            return not (config.kubeconfig and node.has_kubelet)

        reporter = AgentReporter(bus, config.cluster, clock)
        nodes = SimulatedNodes(client, informer, reporter, config.state_dir, covers, config.links, clock)

        def driver_for(metadata: Mapping[str, Any]) -> Driver:
            driver = nodes.driver(metadata[NODE_KEY])
            assert driver, "only the simulated kubelet knows this socket"
            return driver

        async def release(question: m.ClaimOnNode, node: str) -> m.ReleaseAnswer | None:
            driver = nodes.driver(node)
            return await driver.release(question) if driver else None

        async def holdings(request: m.Empty, node: str) -> m.NodeHoldings | None:
            driver = nodes.driver(node)
            return await driver.holdings(request) if driver else None

        async def probe(request: m.Probe, node: str) -> m.Probed | None:
            driver = nodes.driver(node)
            return await driver.probe(request) if driver else None

        async def take_over(subject: m.ClaimOnNode, node: str) -> m.Empty | None:
            driver = nodes.driver(node)
            return await driver.take_over(subject) if driver else None

        async def condition(_: m.Empty, name: str) -> m.DriverHealth | None:
            node = informer.of(kinds.NODE).get(("", name))
            return m.DriverHealth(about(bus), simulated=True) if node and covers(node) else None

        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorline-"))) / "dra.sock"
        await stack.enter_async_context(dra_plugin.serving(socket, driver_for))
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(f"unix:{socket}"))
        kubelet = SimulatedKubelet(client, informer, nodes, channel, clock)
        tasks = await stack.enter_async_context(task_scope())
        tasks.create_task(informer.run())
        await informer.synced()
        tasks.create_task(nodes.run())
        await nodes.published.wait()
        tasks.create_task(kubelet.run())
        tasks.create_task(reporter.run())
        await stack.enter_async_context(bus.serving(subjects.RELEASE, release, config.cluster))
        await stack.enter_async_context(bus.serving(subjects.NODE_HOLDINGS, holdings, config.cluster))
        await stack.enter_async_context(bus.serving(subjects.DRIVER_HEALTH, condition, config.cluster))
        await stack.enter_async_context(bus.serving(subjects.PROBE, probe, config.cluster))
        await stack.enter_async_context(bus.serving(subjects.TAKE_OVER, take_over, config.cluster))
        health.ready = True
        await asyncio.Future()
