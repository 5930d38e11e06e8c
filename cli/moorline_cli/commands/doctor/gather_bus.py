"""Gathers the facts of a fleet over the bus, with no more rights than a viewer has."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from moorline_cli.client import HubClient
from moorline_cli.commands.doctor.facts import BusFacts, SiteFacts
from moorline_cli.commands.doctor.results import Unread
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.subjects import Call

T = TypeVar("T")
_NODES_AT_ONCE = 256
_REPLICA_SAMPLES = 16
"""Each request goes to one replica at random."""
_CENSUS_SECONDS = 3


async def gather(hub: HubClient) -> BusFacts:
    bus, turns = hub.bus, asyncio.Semaphore(_NODES_AT_ONCE)
    clusters, subnets = await asyncio.gather(_tried(hub.call(subjects.LIST_CLUSTERS, m.Empty())), _subnets(hub))
    ready = [] if isinstance(clusters, Unread) else [each.name for each in clusters.clusters if each.state == "ready"]
    services = (("scheduler", subjects.ABOUT_SCHEDULER, clusters), ("ipam", subjects.ABOUT_IPAM, subnets))
    replicas = {name: await _replicas(bus, call) for name, call, answer in services if not isinstance(answer, Unread)}
    sites = dict(zip(ready, await asyncio.gather(*(_site(bus, name, turns) for name in ready)), strict=True))
    overview = clusters if isinstance(clusters, Unread) else await _tried(bus.call(subjects.HUB_OVERVIEW, m.Empty()))
    own, now = about(bus), time.time()
    return BusFacts(bus.shown_url, now, own, bus.has_jetstream, clusters, subnets, replicas, sites, overview)


async def _tried(request: Awaitable[T]) -> T | Unread:
    try:
        return await request
    except (Unavailable, Rejected) as error:
        return Unread(str(error), refused=isinstance(error, Rejected))


async def _subnets(hub: HubClient) -> m.Subnets | Unread:
    """A hub that has just started awaits every cluster's report, for a moment."""
    deadline = time.monotonic() + _CENSUS_SECONDS
    while True:
        found = await _tried(hub.call(subjects.LIST_SUBNETS, m.Empty()))
        if isinstance(found, Unread) or not any(s.waiting_for for s in found.subnets) or time.monotonic() > deadline:
            return found
        await asyncio.sleep(0.25)


async def _replicas(bus: Bus, call: Call[m.Empty, m.About]) -> set[m.About] | Unread:
    answers = await asyncio.gather(*(_tried(bus.call(call, m.Empty())) for _ in range(_REPLICA_SAMPLES)))
    told = {each for each in answers if isinstance(each, m.About)}
    return told or next(each for each in answers if isinstance(each, Unread))


async def _site(bus: Bus, cluster: str, turns: asyncio.Semaphore) -> SiteFacts:
    drivers: dict[str, m.DriverHealth] = {}

    async def ask(node: str) -> None:
        async with turns:
            answer = await _tried(bus.call(subjects.DRIVER_HEALTH, m.Empty(), cluster, node))
        if isinstance(answer, m.DriverHealth):
            drivers[node] = answer

    agent, nodes = await asyncio.gather(
        _tried(bus.call(subjects.ABOUT_AGENT, m.Empty(), cluster)), _tried(_nodes(bus, cluster))
    )
    if not isinstance(nodes, Unread):
        await asyncio.gather(*(ask(node.name) for node in nodes))
        # A few may only have been slow.
        await asyncio.gather(*map(ask, [node.name for node in nodes if node.name not in drivers][:_NODES_AT_ONCE]))
    return SiteFacts(agent, nodes, drivers)


async def _nodes(bus: Bus, cluster: str) -> list[m.NodeEntry]:
    nodes: list[m.NodeEntry] = []
    while True:
        page = await bus.call(subjects.LIST_NODES, m.ListNodes(nodes[-1].name if nodes else ""), cluster)
        nodes += page.nodes
        if not page.more:
            return nodes
