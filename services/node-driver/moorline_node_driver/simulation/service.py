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
from moorline_common.about import about
from moorline_common.bus import Bus
from moorline_common.service import Health
from moorline_common.tasks import owned
from moorline_kube.cache import Cache
from moorline_kube.kubernetes import KubernetesCluster
from moorline_kube.port import ClusterPort
from moorline_kube.simulated import SimulatedCluster
from moorline_model import kinds
from moorline_node_driver import plugin
from moorline_node_driver.driver import Driver
from moorline_node_driver.reporting import Reporting
from moorline_node_driver.simulation.kubelet import NODE_KEY, SimulatedKubelet
from moorline_node_driver.simulation.nodes import SimulatedNodes, lacks_kubelet


@dataclass(frozen=True)
class Settings:
    cluster: str
    state_dir: Path
    kubeconfig: Path | None = None
    """None for a simulated cluster, which its agent holds."""
    links: tuple[str, ...] = ()
    """The NICs of a node that has neither a slice nor an annotation to say otherwise."""


async def main(bus: Bus, health: Health, *, settings: Settings) -> None:
    async with contextlib.AsyncExitStack() as stack:
        port: ClusterPort = SimulatedCluster.over(bus, settings.cluster)
        if settings.kubeconfig:
            port = await stack.enter_async_context(KubernetesCluster.open(settings.kubeconfig))
        cache = Cache(port, (kinds.NODE, kinds.SLICE, kinds.POD))
        covers = lacks_kubelet if settings.kubeconfig else lambda node: True
        reporting = Reporting(bus, settings.cluster)
        nodes = SimulatedNodes(port, cache, reporting, settings.state_dir, covers, settings.links)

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

        async def condition(_: m.Empty, name: str) -> m.DriverHealth | None:
            node = cache.of(kinds.NODE).get(("", name))
            return m.DriverHealth(about(bus), simulated=True) if node and covers(node) else None

        socket = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="moorline-"))) / "dra.sock"
        await stack.enter_async_context(plugin.serving(socket, driver_for))
        channel = await stack.enter_async_context(grpc.aio.insecure_channel(f"unix:{socket}"))
        kubelet = SimulatedKubelet(port, cache, nodes, channel)
        tasks = await stack.enter_async_context(owned())
        tasks.create_task(cache.run())
        await cache.filled()
        tasks.create_task(nodes.run())
        await nodes.published.wait()
        tasks.create_task(kubelet.run())
        tasks.create_task(reporting.run())
        await stack.enter_async_context(bus.serving(subjects.RELEASE, release, settings.cluster))
        await stack.enter_async_context(bus.serving(subjects.NODE_HOLDINGS, holdings, settings.cluster))
        await stack.enter_async_context(bus.serving(subjects.DRIVER_HEALTH, condition, settings.cluster))
        health.ready = True
        await asyncio.Future()
