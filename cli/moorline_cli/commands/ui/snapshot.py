"""Takes a snapshot of the fleet. Whatever does not answer becomes a line on the page, never an error.

The services do the summing up, so a snapshot costs four requests, and three for each cluster, of any size.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.subjects import Call

R = TypeVar("R")
Value = TypeVar("Value", covariant=True)
SCHEDULER, IPAM = "the scheduler", "the ipam service"
_FIRST_CONNECTION_SECONDS = 1


@dataclass(frozen=True)
class Reading(Generic[Value]):
    """The last answer to one question, and why there is no newer one."""

    value: Value | None = None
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
    hub_highlights: Reading[m.Highlights] = field(default_factory=Reading)
    overviews: dict[str, Reading[m.ClusterOverview]] = field(default_factory=dict)
    groups: dict[str, Reading[m.Groups]] = field(default_factory=dict)
    highlights: dict[str, Reading[m.Highlights]] = field(default_factory=dict)

    @functools.cached_property
    def cluster_reports(self) -> dict[str, m.ClusterReport]:
        return {cluster.name: cluster for cluster in self.clusters.value.clusters} if self.clusters.value else {}

    @functools.cached_property
    def subnet_reports(self) -> dict[str, m.SubnetReport]:
        return {subnet.name: subnet for subnet in self.subnets.value.subnets} if self.subnets.value else {}

    def is_cut_off(self, cluster: str | None) -> bool:
        """Returns whether what is known of the cluster may be old, because its agent does not answer."""
        return cluster in self.overviews and bool(self.overviews[cluster].trouble)

    def by_source(self, clusters: Mapping[str, Reading[R]], hub: Reading[R] | None = None) -> dict[str, Reading[R]]:
        """Returns the readings by who was asked. Without the list of clusters, the scheduler's counts as missing."""
        readings = {cluster_source(name): reading for name, reading in clusters.items()}
        if self.clusters.value is None:
            return {SCHEDULER: Reading(trouble=self.clusters.trouble or "it has not been asked yet")}
        return readings if hub is None else {SCHEDULER: hub} | readings


def cluster_source(name: str) -> str:
    return f"cluster {name}"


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
        hub_highlights = tasks.create_task(ask(subjects.HUB_HIGHLIGHTS, last.hub_highlights))
        clusters = await ask(subjects.LIST_CLUSTERS, last.clusters)
        overviews = tasks.create_task(ask_each(subjects.CLUSTER_OVERVIEW, last.overviews, clusters))
        highlights = tasks.create_task(ask_each(subjects.CLUSTER_HIGHLIGHTS, last.highlights, clusters))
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
        hub_highlights=hub_highlights.result(),
        highlights=highlights.result(),
    )
