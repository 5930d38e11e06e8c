"""Puts the scheduler together, and keeps its view of the agents and of its peers current."""

import asyncio
import contextlib
import functools
import secrets
import time
import uuid
from dataclasses import dataclass

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about_handler
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.kv.store import KvStore
from moorline_common.process import Health, run_while_connected
from moorline_common.runtime.tasks import nudged, task_scope
from moorline_common.sites.registry import SiteRegistry
from moorline_scheduler import metrics
from moorline_scheduler.api.clusters import ClustersApi
from moorline_scheduler.api.explain import ExplainApi
from moorline_scheduler.api.overview import overview
from moorline_scheduler.api.pods import PodApi
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.controllers import ttl
from moorline_scheduler.controllers.adoption import AdoptionController
from moorline_scheduler.controllers.scale_up import ScaleUpAssigner
from moorline_scheduler.controllers.status_sync import StatusSync
from moorline_scheduler.dispatch.cycle import SchedulingCycle
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduler.dispatch.sample import ClusterSampler
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store.lifecycle import Stored
from moorline_scheduler.store.workloads import BUCKET, WorkloadStore
from moorline_scheduling.sampler import Sampler, Strategy

_ROLL_CALL_SECONDS = 0.3
_WAKE_PAUSE_SECONDS = 0.05
_VERIFY_SECONDS = 1
_HUB_SECONDS = 0.25
_SWEEP_SECONDS = 15


@dataclass(frozen=True)
class SchedulerConfig:
    sampling: Strategy = Strategy.RANDOM
    cluster_share: float = 100
    replicas: int = 1
    keep_seconds: float = 86400
    most_pods: int = 500_000
    restore: str = ""


async def main(bus: Bus, health: Health, *, config: SchedulerConfig) -> None:
    identity = uuid.uuid4().hex

    async def serve() -> None:
        registry = await SiteRegistry.open(bus, config.replicas, config.restore)
        books = WorkloadStore(await KvStore.open(bus, BUCKET, Stored, config.replicas))
        desk = Desk(books, ClusterHealth(lambda: registry.state), ShardRing(identity))
        await _Scheduler(bus, desk, registry).run(health, config)

    try:
        await run_while_connected(bus, health, serve)
    finally:
        await bus.publish(subjects.PRESENCE, m.Presence(identity, leaving=True))


class _Scheduler:
    def __init__(self, bus: Bus, desk: Desk, registry: SiteRegistry) -> None:
        self._bus, self._desk, self._registry = bus, desk, registry
        self._following = StatusSync(bus, desk)
        self._opened = self._arrived = self._regrouped = self._called = False
        self._stirred = asyncio.Event()

    async def run(self, health: Health, config: SchedulerConfig) -> None:
        bus, desk, registry = self._bus, self._desk, self._registry
        front = PodApi(bus, desk.books, desk.fleet, config.most_pods)
        membership = ClustersApi(desk.books, desk.fleet, registry, front)
        async with task_scope() as tasks, contextlib.AsyncExitStack() as subscriptions:
            tasks.create_task(desk.books.run())
            await desk.books.catch_up()
            for listening in (
                bus.listening(subjects.HEARTBEAT, self._heartbeat),
                bus.listening(subjects.PRESENCE, self._presence),
                bus.listening(subjects.ROLL_CALL, self._roll_call),
                bus.serving(subjects.JOIN, self._registry.join, shared=True),
            ):
                await subscriptions.enter_async_context(listening)
            tasks.create_task(registry.run())
            tasks.create_task(desk.books.mentions.announce_routers(bus))
            await bus.publish(subjects.ROLL_CALL, m.Empty())
            await asyncio.sleep(_ROLL_CALL_SECONDS)  # so as not to call a cluster silent, or take a peer's pods
            tasks.create_task(AdoptionController(bus, desk, registry).run())
            desk.follow_up, desk.books.on_workload = self._following.add, desk.route
            desk.books.on_definition = desk.books.on_freed = self._open
            self._regrouped = True
            sampler = Sampler(config.sampling, config.cluster_share, secrets.randbits(64))
            tasks.create_task(SchedulingCycle(bus, desk, ClusterSampler(bus, desk, sampler), registry, tasks).run())
            tasks.create_task(self._following.run())
            tasks.create_task(ScaleUpAssigner(bus, desk).run())
            tasks.create_task(ttl.run(desk, config.keep_seconds))
            tasks.create_task(desk.books.marks.run())
            tasks.create_task(self._verify())
            tasks.create_task(self._follow_hub())
            tasks.create_task(self._sweep())
            for serving in (
                bus.serving(subjects.SUBMIT, front.submit, shared=True),
                bus.serving(subjects.DELETE, front.delete, shared=True),
                bus.serving(subjects.RETIRE_PODS, membership.retire, shared=True),
                bus.serving(subjects.READMIT, membership.readmit, shared=True),
                bus.serving(subjects.ABOUT_SCHEDULER, about_handler(bus), shared=True),
                bus.serving(subjects.HUB_OVERVIEW, functools.partial(overview, desk), shared=True),
                bus.serving(subjects.LIST_PODS, front.pods, shared=True),
                bus.serving(subjects.LIST_CLUSTERS, membership.clusters, shared=True),
                bus.serving(subjects.EXPLAIN, ExplainApi(bus, desk).explain, shared=True),
            ):
                await subscriptions.enter_async_context(serving)
            health.ready = True
            await self._react()

    def _open(self) -> None:
        self._opened = True
        self._stirred.set()

    def _roll_call(self, _: m.Empty) -> None:
        self._called = True
        self._stirred.set()

    def _heartbeat(self, beat: m.Heartbeat, cluster: str) -> None:
        news = self._desk.fleet.hear(cluster, beat, time.monotonic())
        if news.gap:
            self._following.add_all(cluster)
        for key in beat.changed:
            self._following.changed(cluster, key)
        self._opened |= news.opened
        self._arrived |= news.arrived
        self._stirred.set()

    def _presence(self, presence: m.Presence) -> None:
        if self._desk.peers.hear(presence, time.monotonic()):
            self._regrouped = True
            self._stirred.set()

    async def _react(self) -> None:
        """Turns events into work, a few times a second at most however many come."""
        desk, announced, live, growable = self._desk, 0.0, list[str](), list[str]()
        while True:
            now = time.monotonic()
            if desk.peers.expire(now) or self._regrouped:
                for key in list(desk.books.workloads):
                    desk.route(key)
                self._following.add_all()
            before, live = live, desk.fleet.live(now)
            if growable != (growable := desk.fleet.growable(now)):
                desk.stuck_changed.set()
            if self._opened or self._arrived or live != before:
                desk.waiting.wake(now, only_for_company=not self._opened and live == before)
            announce = self._called or now - announced >= 1
            self._opened = self._arrived = self._regrouped = self._called = False
            metrics.WAITING.labels("queued").set(desk.waiting.queued)
            metrics.WAITING.labels("parked").set(desk.waiting.parked)
            if announce:
                metrics.CLUSTERS.labels("ready").set(len(live))
                metrics.CLUSTERS.labels("silent").set(len(set(desk.fleet.known()).difference(live)))
                metrics.AWAITED.set(len({name for sites in desk.fleet.hub.awaited.values() for name in sites}))
                announced = now
                await self._bus.publish(subjects.PRESENCE, m.Presence(desk.peers.own))
            await asyncio.sleep(_WAKE_PAUSE_SECONDS)
            await nudged(self._stirred, 0.5)

    async def _follow_hub(self) -> None:
        """Other processes of the hub take in the sites' joins and reports too."""
        seen = self._registry.state
        while True:
            await asyncio.sleep(_WAKE_PAUSE_SECONDS if seen.recovering else _HUB_SECONDS)
            with contextlib.suppress(Unavailable):
                before, seen = seen, await self._registry.read()
                if (before.awaited, before.retired) != (seen.awaited, seen.retired):
                    self._open()

    async def _verify(self) -> None:
        while True:
            await asyncio.sleep(_VERIFY_SECONDS)
            await self._desk.books.verify()

    async def _sweep(self) -> None:
        """Keeps the numbers in parked pods' reasons fresh, and notices a stalled mirror."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            await self._desk.books.catch_up()

            self._desk.objections.keep_only({w.id for w in self._desk.books.workloads.values() if not w.placement})
            self._open()
