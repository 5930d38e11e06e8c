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
_FIRST_REPORTS_SECONDS = 3


async def gather(hub: HubClient) -> BusFacts:
    bus = hub.bus
    semaphore = asyncio.Semaphore(_NODES_AT_ONCE)
    clusters, subnets = await asyncio.gather(_or_unread(hub.call(subjects.LIST_CLUSTERS, m.Empty())), _subnets(hub))
    reports = () if isinstance(clusters, Unread) else clusters.clusters
    ready = [report.name for report in reports if report.state == "ready"]
    services = (("scheduler", subjects.ABOUT_SCHEDULER, clusters), ("ipam", subjects.ABOUT_IPAM, subnets))
    replicas = {name: await _replicas(bus, call) for name, call, answer in services if not isinstance(answer, Unread)}
    sites = await asyncio.gather(*(_site(bus, name, semaphore) for name in ready))
    overview = (
        clusters if isinstance(clusters, Unread) else await _or_unread(bus.call(subjects.HUB_OVERVIEW, m.Empty()))
    )
    return BusFacts(
        url=bus.shown_url,
        own=about(bus),
        now=time.time(),
        jetstream=bus.has_jetstream,
        clusters=clusters,
        subnets=subnets,
        hub=replicas,
        sites=dict(zip(ready, sites, strict=True)),
        overview=overview,
    )


async def _or_unread(request: Awaitable[T]) -> T | Unread:
    try:
        return await request
    except (Unavailable, Rejected) as error:
        return Unread(str(error), refused=isinstance(error, Rejected))


async def _subnets(hub: HubClient) -> m.Subnets | Unread:
    """Lists the Subnets. It retries for a moment while reports are awaited, as on a hub that has just started."""
    deadline = time.monotonic() + _FIRST_REPORTS_SECONDS
    while True:
        found = await _or_unread(hub.call(subjects.LIST_SUBNETS, m.Empty()))
        awaits_reports = not isinstance(found, Unread) and any(subnet.waiting_for for subnet in found.subnets)
        if not awaits_reports or time.monotonic() > deadline:
            return found
        await asyncio.sleep(0.25)


async def _replicas(bus: Bus, call: Call[m.Empty, m.About]) -> set[m.About] | Unread:
    """Returns the distinct answers of a service's replicas, or the first failure if none answers."""
    answers = await asyncio.gather(*(_or_unread(bus.call(call, m.Empty())) for _ in range(_REPLICA_SAMPLES)))
    distinct = {answer for answer in answers if isinstance(answer, m.About)}
    return distinct or next(answer for answer in answers if isinstance(answer, Unread))


async def _site(bus: Bus, cluster: str, semaphore: asyncio.Semaphore) -> SiteFacts:
    drivers: dict[str, m.DriverHealth] = {}

    async def ask(node: str) -> None:
        async with semaphore:
            answer = await _or_unread(bus.call(subjects.DRIVER_HEALTH, m.Empty(), cluster, node))
        if isinstance(answer, m.DriverHealth):
            drivers[node] = answer

    agent, nodes = await asyncio.gather(
        _or_unread(bus.call(subjects.ABOUT_AGENT, m.Empty(), cluster)), _or_unread(_nodes(bus, cluster))
    )
    if not isinstance(nodes, Unread):
        await asyncio.gather(*(ask(node.name) for node in nodes))
        # A few may only have been slow.
        silent = [node.name for node in nodes if node.name not in drivers]
        await asyncio.gather(*map(ask, silent[:_NODES_AT_ONCE]))
    return SiteFacts(agent, nodes, drivers)


async def _nodes(bus: Bus, cluster: str) -> list[m.NodeEntry]:
    nodes: list[m.NodeEntry] = []
    while True:
        page = await bus.call(subjects.LIST_NODES, m.ListNodes(nodes[-1].name if nodes else ""), cluster)
        nodes += page.nodes
        if not page.more:
            return nodes
