"""Takes a snapshot of the fleet. Whatever does not answer becomes a line on the page, never an error.

The services do the summing up, so a snapshot costs three requests, and two for each cluster, of any size.
"""

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.subjects import Call

R = TypeVar("R")
_FIRST_CONNECTION_SECONDS = 1


@dataclass(frozen=True)
class Reading(Generic[R]):
    """The last answer to one question, and why there is no newer one."""

    value: R | None = None
    taken: float = 0
    trouble: str = ""


@dataclass(frozen=True)
class Snapshot:
    """Everything that the page knows of the fleet at one moment."""

    taken: float = 0
    nats: str = ""
    connected: bool = False
    clusters: Reading[m.Clusters] = field(default_factory=Reading)
    pods: Reading[m.HubOverview] = field(default_factory=Reading)
    subnets: Reading[m.Subnets] = field(default_factory=Reading)
    overviews: dict[str, Reading[m.ClusterOverview]] = field(default_factory=dict)
    groups: dict[str, Reading[m.Groups]] = field(default_factory=dict)


async def snapshot(bus: Bus, last: Snapshot) -> Snapshot:
    """Asks the hub and every cluster for their state. Whatever does not answer keeps its value from `last`."""

    async def ask(call: Call[m.Empty, R], before: Reading[R], *names: str) -> Reading[R]:
        try:
            return Reading(await bus.call(call, m.Empty(), *names), time.time())
        except (Unavailable, Rejected) as error:
            return Reading(before.value, before.taken, str(error))

    async def ask_each(
        call: Call[m.Empty, R], before: dict[str, Reading[R]], clusters: Reading[m.Clusters]
    ) -> dict[str, Reading[R]]:
        async def ask_cluster(cluster: m.ClusterReport) -> Reading[R]:
            old = before.get(cluster.name, Reading())
            if cluster.state == "silent":  # asking would hold up the page until the deadline
                return Reading(old.value, old.taken, "its agent sends no heartbeat")
            return await ask(call, old, cluster.name)

        known = clusters.value.clusters if clusters.value else ()
        readings = await asyncio.gather(*map(ask_cluster, known))
        return {cluster.name: reading for cluster, reading in zip(known, readings, strict=True)}

    if not last.taken:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_CONNECTION_SECONDS):
                await bus.up()
    async with asyncio.TaskGroup() as tasks:
        pods = tasks.create_task(ask(subjects.HUB_OVERVIEW, last.pods))
        subnets = tasks.create_task(ask(subjects.LIST_SUBNETS, last.subnets))
        clusters = await ask(subjects.LIST_CLUSTERS, last.clusters)
        overviews = tasks.create_task(ask_each(subjects.CLUSTER_OVERVIEW, last.overviews, clusters))
        groups = await ask_each(subjects.GROUPS, last.groups, clusters)
    return Snapshot(
        taken=time.time(),
        nats=bus.shown_url,
        connected=bus.is_up,
        clusters=clusters,
        pods=pods.result(),
        subnets=subnets.result(),
        overviews=overviews.result(),
        groups=groups,
    )
