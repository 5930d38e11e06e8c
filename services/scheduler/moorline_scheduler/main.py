"""Puts the scheduler together. It is built afresh after each break in the link to NATS."""

import asyncio
import contextlib
import secrets
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about_handler
from moorline_common.bus.client import Bus
from moorline_common.process import Health, run_while_connected
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Runnable
from moorline_common.runtime.tasks import task_scope
from moorline_common.sites.registry import SiteRegistry
from moorline_model.k8s.meta import Key
from moorline_scheduler.api.clusters import ClustersApi
from moorline_scheduler.api.confinement import scoped
from moorline_scheduler.api.delete import DeleteApi
from moorline_scheduler.api.explain import ExplainApi
from moorline_scheduler.api.inventory import InventoryApi
from moorline_scheduler.api.listing import ListingApi
from moorline_scheduler.api.objects import ObjectsApi
from moorline_scheduler.api.preview import PreviewApi
from moorline_scheduler.api.submit import SubmitApi
from moorline_scheduler.api.workload_pods import WorkloadPods
from moorline_scheduler.applications.controller import WorkloadController
from moorline_scheduler.applications.delivery import Delivery
from moorline_scheduler.applications.fleet_view import FleetView
from moorline_scheduler.applications.reachability import Reachability
from moorline_scheduler.applications.rooms import RoomAsker
from moorline_scheduler.applications.states import SiteStates
from moorline_scheduler.applications.stuck import StuckReplicas
from moorline_scheduler.applications.supports import SupportController
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.controllers.adoption import AdoptionController
from moorline_scheduler.controllers.gauges import GaugeUpdater
from moorline_scheduler.controllers.presence import PresenceController
from moorline_scheduler.controllers.routers import RouterAnnouncer
from moorline_scheduler.controllers.scale_up import ScaleUpController
from moorline_scheduler.controllers.ttl import TtlController
from moorline_scheduler.dispatch.cluster_backoff import ClusterBackoff
from moorline_scheduler.dispatch.commit import Committer
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduler.dispatch.cycle import SchedulingCycle
from moorline_scheduler.dispatch.feeder import QueueFeeder, QueueWaker
from moorline_scheduler.dispatch.sample import ClusterSampler
from moorline_scheduler.dispatch.status_sync import StatusSync
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.plugins import REGISTRY
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue
from moorline_scheduling.sampler import Sampler, Strategy

_ROLL_CALL_SECONDS = 0.3


@dataclass(frozen=True)
class SchedulerConfig:
    sampling: Strategy = Strategy.RANDOM
    cluster_share: float = 100
    replicas: int = 1
    keep_seconds: float = 86400
    most_pods: int = 500_000
    restore: str = ""
    failover_seconds: float = 300
    reschedule_seconds: float = 20


async def main(bus: Bus, health: Health, clock: Clock, *, config: SchedulerConfig) -> None:
    identity = uuid.uuid4().hex

    async def serve() -> None:
        registry = await SiteRegistry.open(bus, clock, config.replicas, config.restore)
        store = await WorkloadStore.open(bus, clock, config.replicas, registry.advance)
        await _Scheduler(bus, clock, config, identity, registry, store).run(health)

    try:
        await run_while_connected(bus, health, clock, serve)
    finally:
        await bus.publish(subjects.PRESENCE, m.Presence(identity, leaving=True))


class _Scheduler:
    def __init__(
        self,
        bus: Bus,
        clock: Clock,
        config: SchedulerConfig,
        identity: str,
        registry: SiteRegistry,
        store: WorkloadStore,
    ) -> None:
        self._bus = bus
        self._clock = clock
        self._config = config
        self._registry = registry
        self._store = store
        self._ring = ShardRing(identity, clock)
        self._clusters = ClusterHealth(clock, lambda: registry.state)
        self._backoff = ClusterBackoff(clock)
        self._constraints = FleetConstraints(store, self._clusters, self._backoff)
        self._states = SiteStates(bus, store.catalog, self._clusters, clock)
        reachability = Reachability(self._clusters, clock, config.failover_seconds)
        self._view = FleetView(store.catalog, self._states, self._clusters, reachability, store.clusters_holding)

    async def run(self, health: Health) -> None:
        bus = self._bus
        async with task_scope() as tasks, contextlib.AsyncExitStack() as subscriptions:
            # 1. Load the records.
            tasks.create_task(self._store.run())
            await self._store.catch_up()

            # 2. Hear from the agents and the peers, so as not to call a cluster silent or take a peer's pods.
            await subscriptions.enter_async_context(bus.listening(subjects.HEARTBEAT, self._clusters.hear))
            await subscriptions.enter_async_context(bus.listening(subjects.PRESENCE, self._ring.hear))
            await subscriptions.enter_async_context(bus.serving(subjects.JOIN, self._registry.join, shared=True))
            tasks.create_task(self._registry.run())
            tasks.create_task(self._registry.follow())
            await bus.publish(subjects.ROLL_CALL, m.Empty())
            await self._clock.sleep(_ROLL_CALL_SECONDS)

            # 3. Schedule, and answer users.
            controllers = [tasks.create_task(controller.run()) for controller in self._controllers()]
            for endpoint in self._endpoints():
                await subscriptions.enter_async_context(endpoint)
            health.ready = True
            await asyncio.wait(controllers)

    def _controllers(self) -> list[Runnable]:
        """Returns everything that runs in the background. A new controller goes into this list."""
        bus, clock, store, clusters, ring = self._bus, self._clock, self._store, self._clusters, self._ring
        constraints = self._constraints
        queue: SchedulingQueue[Key] = SchedulingQueue(clock.monotonic, REGISTRY.wake_events)
        feeder = QueueFeeder(
            queue=queue, store=store, ring=ring, clusters=clusters, constraints=constraints, backoff=self._backoff
        )
        status_sync = StatusSync(bus=bus, store=store, queue=queue, clusters=clusters, ring=ring, clock=clock)
        states = self._states
        delivery = Delivery(bus=bus, catalog=store.catalog, states=states, clusters=clusters, ring=ring, clock=clock)
        supports = SupportController(store, states, clusters, ring, clock)
        committer = Committer(
            bus=bus,
            queue=queue,
            store=store,
            registry=self._registry,
            constraints=constraints,
            backoff=self._backoff,
            feeder=feeder,
            status_sync=status_sync,
            delivery=delivery,
            clock=clock,
        )
        share = Sampler(self._config.sampling, self._config.cluster_share, secrets.randbits(64))
        return [
            PresenceController(bus, ring, clock),
            QueueWaker(queue, store, clusters, clock),
            SchedulingCycle(
                queue=queue,
                store=store,
                clusters=clusters,
                constraints=constraints,
                sampler=ClusterSampler(bus, clusters, constraints, share),
                committer=committer,
                clock=clock,
            ),
            status_sync,
            AdoptionController(
                bus=bus, store=store, clusters=clusters, registry=self._registry, feeder=feeder, clock=clock
            ),
            ScaleUpController(
                bus=bus,
                identity=ring.identity,
                store=store,
                queue=queue,
                clusters=clusters,
                constraints=constraints,
                clock=clock,
            ),
            states,
            delivery,
            supports,
            WorkloadController(
                store=store,
                view=self._view,
                asker=RoomAsker(bus, store.catalog, states, clusters),
                stuck=StuckReplicas(states, clock, self._config.reschedule_seconds),
                supports=supports,
                ring=ring,
                clock=clock,
            ),
            RouterAnnouncer(bus, store.dependencies, clusters, clock),
            TtlController(store, ring, clock, self._config.keep_seconds),
            GaugeUpdater(queue, store, clusters, clock),
        ]

    def _endpoints(self) -> list[contextlib.AbstractAsyncContextManager[object]]:
        """Returns the users' requests with their handlers. Any scheduler answers, whoever owns the pods."""
        bus, clock, store, clusters = self._bus, self._clock, self._store, self._clusters
        workload_pods = WorkloadPods(bus, self._view)
        listing = ListingApi(store, clusters, workload_pods, clock)
        confinable: dict[subjects.Call[Any, Any], Callable[..., Awaitable[Any]]] = {
            subjects.SUBMIT: SubmitApi(store, clusters, clock, self._config.most_pods).submit,
            subjects.DELETE: DeleteApi(bus, store, clusters, workload_pods, clock).delete,
            subjects.PREVIEW: PreviewApi(bus, store, self._view, clock).preview,
            subjects.LIST_OBJECTS: ObjectsApi(store, self._view).objects,
            subjects.LIST_PODS: listing.pods,
            subjects.EXPLAIN: ExplainApi(bus, store, self._view, self._constraints, workload_pods).explain,
        }
        inventory = InventoryApi(store, self._view, listing, workload_pods)
        membership = ClustersApi(store, clusters, self._registry, clock)
        return [
            *(bus.serving(call, confinable[call], shared=True) for call in subjects.CONFINABLE),
            *(
                bus.serving(subjects.confined(call), scoped(confinable[call]), shared=True)
                for call in subjects.CONFINABLE
            ),
            bus.serving(subjects.CORDON, membership.cordon, shared=True),
            bus.serving(subjects.HUB_OVERVIEW, listing.overview, shared=True),
            bus.serving(subjects.HUB_HIGHLIGHTS, inventory.highlights, shared=True),
            bus.serving(subjects.FIND_HUB_PODS, inventory.pods, shared=True),
            bus.serving(subjects.FIND_HUB_REASONS, inventory.reasons, shared=True),
            bus.serving(subjects.FIND_HUB_WORKLOADS, inventory.workloads, shared=True),
            bus.serving(subjects.LIST_CLUSTERS, membership.clusters, shared=True),
            bus.serving(subjects.RETIRE_PODS, membership.retire, shared=True),
            bus.serving(subjects.READMIT, membership.readmit, shared=True),
            bus.serving(subjects.ABOUT_SCHEDULER, about_handler(bus), shared=True),
        ]
