"""Puts the agent together for one term as its cluster's leader."""

import contextlib
import functools
import logging

from moorline_agent import metrics
from moorline_agent.applications.applier import Applier
from moorline_agent.applications.live_objects import LiveObjects
from moorline_agent.applications.namespaces import Namespaces
from moorline_agent.applications.states import StateLog
from moorline_agent.applications.workload_pods import WorkloadPods
from moorline_agent.autoscaler.manager import Autoscaler, no_groups
from moorline_agent.cluster import Cluster
from moorline_agent.controllers.address_conflicts import AddressConflicts
from moorline_agent.controllers.claim_gc import ClaimGc
from moorline_agent.controllers.claim_status import ClaimStatusWriter
from moorline_agent.controllers.device_taints import DeviceTaintEviction
from moorline_agent.controllers.double_allocations import DoubleAllocations
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.eviction import Evictor
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.lease_edits import LeaseEditor
from moorline_agent.controllers.left_alone import LeftAlonePods
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.controllers.set_aside import SetAsideAddresses
from moorline_agent.controllers.subnet_slices import SubnetSlices
from moorline_agent.controllers.unbound_pod_gc import UnboundPodGc
from moorline_agent.controllers.unlisted_claims import UnlistedClaims
from moorline_agent.controllers.unrequested_resources import UnrequestedResources
from moorline_agent.endpoints.controller import NetworkEndpoints
from moorline_agent.history.recorder import HistoryRecorder
from moorline_agent.hub_api import holders
from moorline_agent.hub_api.applications import ApplicationsApi
from moorline_agent.hub_api.diagnose import DiagnoseApi
from moorline_agent.hub_api.heartbeat import Heartbeats
from moorline_agent.hub_api.inventory.drivers import DriverMonitor
from moorline_agent.hub_api.inventory.highlights import highlights
from moorline_agent.hub_api.inventory.nodes import NodeFinder
from moorline_agent.hub_api.inventory.pods import PodFinder
from moorline_agent.hub_api.inventory.workloads import WorkloadFinder
from moorline_agent.hub_api.overview import OverviewApi
from moorline_agent.hub_api.pods import FleetPodApi
from moorline_agent.hub_api.release_node import ReleaseNodeApi
from moorline_agent.hub_api.room import RoomApi
from moorline_agent.hub_api.sample import SampleApi
from moorline_agent.membership import HubMembership
from moorline_agent.owners.allocations import Allocations
from moorline_agent.owners.ipam_claims import IpamClaimStatusWriter
from moorline_agent.owners.leases import LeaseOwners
from moorline_agent.owners.restored_claims import RestoredClaims
from moorline_agent.records.orders import OrderRecord
from moorline_agent.records.run_history import RunRecord
from moorline_agent.scheduler.attempt import PodQueue
from moorline_agent.scheduler.binder import Binder
from moorline_agent.scheduler.cycle import SchedulingCycle
from moorline_agent.scheduler.evaluator import Evaluator
from moorline_agent.scheduler.fencing import CommitFence
from moorline_agent.scheduler.fleet_pods import FleetPods
from moorline_agent.scheduler.local_pods import LocalPods
from moorline_agent.scheduler.nominated_pods import NominatedPods
from moorline_agent.scheduler.nominations import Nominations
from moorline_agent.scheduler.preemptor import Preemptor
from moorline_agent.scheduler.rollouts import Rollouts
from moorline_agent.takeover import fence_claims
from moorline_agent.webhooks.arbiter import Arbiter
from moorline_agent.webhooks.manager import Webhooks
from moorline_agent.whereabouts.adoption import AddressAdoption
from moorline_agent.whereabouts.pools import WhereaboutsPools
from moorline_agent.whereabouts.writer import PoolWriter
from moorline_common import subjects
from moorline_common.bus.about import about_handler
from moorline_common.bus.client import Bus
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Runnable
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import KubeClient
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.verdicts import Verdict
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.plugins import REGISTRY
from moorline_scheduling.queue.news import News
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue
from moorline_scheduling.scale_up.estimator import Estimator

log = logging.getLogger(__name__)


async def run_term(
    bus: Bus,
    health: Health,
    clock: Clock,
    cluster: Cluster,
    management: KubeClient,
    membership: HubMembership,
    webhooks: Webhooks | None,
) -> None:
    """Runs until it is cancelled, on a cluster that is loaded. `management` keeps the Cluster API objects."""
    await fence_claims(cluster)
    async with task_scope() as tasks, contextlib.AsyncExitStack() as stack:
        # 1. Load the agent's own records.
        term = _Term(bus, clock, cluster, management, membership, webhooks)
        await term.load()

        # 2. Schedule the cluster's own pods, which needs no hub. Other schedulers are checked from before the first.
        if webhooks:
            await stack.enter_async_context(bus.serving(subjects.ARBITRATE, term.arbiter.rule, cluster.name))
            await stack.enter_async_context(webhooks.leading(term.arbiter))
        for controller in term.local_controllers():
            tasks.create_task(controller.run())
        stack.enter_context(metrics.counting(term.local_pods.pending_count))
        health.ready = True
        log.info("leading cluster %s", cluster.name)

        # 3. Work for the hub.
        await membership.join()
        for endpoint in term.endpoints():
            await stack.enter_async_context(endpoint)
        for controller in term.hub_controllers():
            tasks.create_task(controller.run())
        await membership.run()


class _Term:
    def __init__(
        self,
        bus: Bus,
        clock: Clock,
        cluster: Cluster,
        management: KubeClient,
        membership: HubMembership,
        webhooks: Webhooks | None,
    ) -> None:
        self._bus = bus
        self._clock = clock
        self._cluster = cluster
        self._membership = membership
        self._pod_locks: KeyedLock[Key] = KeyedLock()
        self._queue: PodQueue = SchedulingQueue(clock.monotonic, REGISTRY.wake_events)
        self._evaluator = Evaluator(cluster.state, clock)
        self._fence = CommitFence(clock)
        self._history = RunRecord(cluster.client, cluster.config.namespace, clock)
        self._allocations = Allocations(cluster, clock)
        self._holdings = HistoryRecorder(cluster, bus, membership, clock)
        self._claim_gc = ClaimGc(cluster, bus, self._pod_locks, self._before_release, clock)
        self._grants = GrantSync(cluster, bus, membership, self._claim_gc.unconfirmed, clock)
        self._pools = WhereaboutsPools(cluster)
        self._pool_writer = PoolWriter(cluster, self._pools, self._grants, clock)
        self._allocations.on_change(self._pool_writer.on_allocation)
        self._ipam_claims = IpamClaimStatusWriter(cluster, self._allocations, clock)
        self._restored_claims = RestoredClaims(cluster, self._allocations)
        membership.on_new_era(self._holdings.repeat)
        self._binder = Binder(cluster, self._pool_writer.securing, self._allocations.on_bound, clock)
        self._events = EventRecorder(cluster.client, clock)
        self._evictor = Evictor(cluster, self._events, clock)
        self._unlisted = UnlistedClaims(cluster, self._evictor, webhooks.configuration if webhooks else None, clock)
        self._unrequested = UnrequestedResources(cluster, self._evictor, clock)
        self._status = PodStatusWriter(cluster, self._events, self._on_unschedulable, clock)
        self._set_aside = SetAsideAddresses(cluster, bus, clock)
        self._doubles = DoubleAllocations(cluster, self._evictor, clock)
        self._nominations = Nominations(cluster, clock)
        self._preemptor = Preemptor(cluster, self._nominations, self._evaluator, clock)
        wake = functools.partial(self._queue.notify, News({ClusterEvent.CLAIM_CHANGED}))
        self.arbiter = Arbiter(cluster, self._nominations, clock)
        self.local_pods = LocalPods(
            cluster=cluster,
            queue=self._queue,
            evaluator=self._evaluator,
            binder=self._binder,
            nominations=self._nominations,
            preemptor=self._preemptor,
            rollouts=Rollouts(cluster, self._preemptor, wake, clock),
            grants=self._grants,
            status=self._status,
            clock=clock,
        )
        self._nominated_pods = NominatedPods(
            cluster=cluster,
            queue=self._queue,
            nominations=self._nominations,
            preemptor=self._preemptor,
            binder=self._binder,
            evictor=self._evictor,
            status=self._status,
            on_withdrawn=self.local_pods.on_withdrawn,
            clock=clock,
        )
        self._drivers = DriverMonitor(cluster, bus, clock)
        self._orders = OrderRecord(cluster.client, cluster.config.namespace)
        self._live = LiveObjects(cluster, clock)
        self._states = StateLog(self._fence.term)
        self._workload_pods = WorkloadPods(cluster, self._status)
        self._namespaces = Namespaces(cluster, self._orders, clock)
        self._applier = Applier(
            cluster=cluster,
            record=self._orders,
            live=self._live,
            pods=self._workload_pods,
            namespaces=self._namespaces,
            states=self._states,
            clock=clock,
        )
        self._autoscaler = cluster.config.scaling and Autoscaler(
            cluster=cluster,
            management=management,
            config=cluster.config.scaling,
            queue=self._queue,
            local_pods=self.local_pods,
            preemptor=self._preemptor,
            status=self._status,
            events=self._events,
            grants=self._grants,
            on_node_destroyed=self._claim_gc.note_destroyed,
            clock=clock,
        )

    def _on_unschedulable(self, pod: Pod, verdict: Verdict) -> None:
        self._unlisted.on_unschedulable(pod, verdict)
        self._unrequested.on_unschedulable(pod, verdict)
        self._allocations.on_unschedulable(pod)

    async def _before_release(self, claim: ResourceClaim) -> None:
        await self._allocations.before_release(claim)
        await self._holdings.before_release(claim)

    async def load(self) -> None:
        await self._grants.load()
        await self._history.load()
        await self._set_aside.load()
        await self._allocations.load()
        await self._holdings.load()
        await self._nominations.load()
        await self._applier.load()

    def local_controllers(self) -> list[Runnable]:
        """Returns what runs with or without a hub. A new controller usually goes into this list."""
        cluster, clock = self._cluster, self._clock
        editor = LeaseEditor(cluster, self._pool_writer.securing, clock)
        controllers: list[Runnable] = [
            SchedulingCycle(cluster, self._queue, self._evaluator, self._pod_locks, clock),
            self.local_pods,
            self._nominations,
            self._status,
            self._events,
            self._claim_gc,
            self._allocations,
            self._ipam_claims,
            LeaseOwners(cluster, self._bus, editor, clock),
            self._holdings,
            NetworkEndpoints(cluster, self._events, clock),
            UnboundPodGc(cluster, self._pod_locks, clock),
            ClaimStatusWriter(cluster, self._bus, clock),
            SubnetSlices(cluster, self._grants, clock),
            AddressConflicts(
                cluster=cluster,
                bus=self._bus,
                set_aside=self._set_aside,
                grants=self._grants,
                events=self._events,
                editor=editor,
                clock=clock,
            ),
            AddressAdoption(
                cluster=cluster,
                bus=self._bus,
                pools=self._pools,
                writer=self._pool_writer,
                editor=editor,
                grants=self._grants,
                events=self._events,
            ),
            self._pool_writer,
            LeftAlonePods(cluster, self._events, clock),
            self._unrequested,
            self._set_aside,
            self._doubles,
            self._unlisted,
            self._applier,
            self.arbiter,
            DeviceTaintEviction(cluster, self._evictor, clock),
        ]
        return [*controllers, self._autoscaler] if self._autoscaler else controllers

    def hub_controllers(self) -> list[Runnable]:
        """Returns what runs once the cluster has joined the hub."""
        heartbeats = Heartbeats(
            cluster=self._cluster,
            bus=self._bus,
            term=self._fence.term,
            membership=self._membership,
            group_count=self._autoscaler.group_count if self._autoscaler else lambda: 0,
            states=self._states,
            live=self._live,
            clock=self._clock,
        )
        return [self._grants, heartbeats, self._holdings.sender, self._drivers]

    def endpoints(self) -> list[contextlib.AbstractAsyncContextManager[object]]:
        """Returns the hub's requests with their handlers."""
        bus, clock, cluster, autoscaler = self._bus, self._clock, self._cluster, self._autoscaler
        name = cluster.name
        fleet_pods = FleetPods(
            cluster=cluster,
            queue=self._queue,
            evaluator=self._evaluator,
            binder=self._binder,
            nominations=self._nominations,
            preemptor=self._preemptor,
            fence=self._fence,
            clock=clock,
        )
        sample = SampleApi(cluster, self._evaluator, self._preemptor, self._fence, self._grants, clock)
        pods = FleetPodApi(cluster, self._nominations, self._fence, self._history, self._pod_locks)
        estimator = autoscaler.scale_up.estimator if autoscaler else functools.partial(Estimator, groups=(), daemons=())
        diagnose = DiagnoseApi(cluster, self._nominations, self._status, estimator)
        room = RoomApi(
            cluster=cluster,
            live=self._live,
            pods=self._workload_pods,
            evaluator=self._evaluator,
            preemptor=self._preemptor,
            estimator=estimator,
        )
        applications = ApplicationsApi(cluster, self._orders, self._live, self._workload_pods, self._status)
        overview = OverviewApi(cluster)
        workload_finder = WorkloadFinder(cluster, self._orders)
        pod_finder = PodFinder(cluster, workload_finder, overview, self._claim_gc.unconfirmed, clock)
        node_finder = NodeFinder(cluster, self._drivers, overview)
        first_rows = functools.partial(highlights, workload_finder, pod_finder, node_finder)
        interfaces = functools.partial(holders.interfaces, cluster, self._nominations, self._pools)
        release_node = ReleaseNodeApi(cluster, bus, self._before_release, clock)
        endpoints: list[contextlib.AbstractAsyncContextManager[object]] = [
            bus.serving(subjects.SAMPLE, sample.sample, name),
            bus.serving(subjects.COMMIT, fleet_pods.commit, name),
            bus.serving(subjects.SETTLE, pods.settle, name),
            bus.serving(subjects.RECORDED, pods.recorded, name),
            bus.serving(subjects.INSPECT, pods.inspect, name),
            bus.serving(subjects.TENANTS, pods.list_pods, name),
            bus.serving(subjects.REMOVE, pods.remove, name),
            bus.serving(subjects.FIND_ROOM, room.find, name),
            bus.serving(subjects.DELIVER, self._applier.deliver, name),
            bus.serving(subjects.OBJECT_STATES, self._states.since, name),
            bus.serving(subjects.HELD_ORDERS, applications.orders, name),
            bus.serving(subjects.WORKLOAD_PODS, applications.pods, name),
            bus.serving(subjects.DIAGNOSE, diagnose.answer, name),
            bus.serving(
                subjects.HOLDERS, functools.partial(holders.find, cluster, self._nominations, self._pools), name
            ),
            bus.serving(
                subjects.SURVEY, functools.partial(holders.survey, cluster, self._set_aside, self._doubles), name
            ),
            bus.serving(subjects.RELEASE_ADDRESSES, self._set_aside.release, name),
            bus.serving(subjects.HAS_NAMESPACE, functools.partial(holders.keeps_namespace, self._namespaces), name),
            bus.serving(subjects.RELEASE_NODE, release_node.release_node, name),
            bus.serving(subjects.RECENT_HISTORY, self._holdings.recent, name),
            bus.serving(subjects.CLUSTER_OVERVIEW, overview.overview, name),
            bus.serving(subjects.CLUSTER_HIGHLIGHTS, first_rows, name),
            bus.serving(subjects.FIND_PODS, pod_finder.find, name),
            bus.serving(subjects.FIND_REASONS, pod_finder.reasons, name),
            bus.serving(subjects.FIND_WORKLOADS, workload_finder.find, name),
            bus.serving(subjects.FIND_NODES, node_finder.find, name),
            bus.serving(subjects.FIND_INTERFACES, interfaces, name),
            bus.serving(subjects.LIST_NODES, overview.nodes, name),
            bus.serving(subjects.ABOUT_AGENT, about_handler(bus), name),
            bus.serving(subjects.GROUPS, autoscaler.groups if autoscaler else no_groups, name),
        ]
        if autoscaler:
            endpoints.append(bus.serving(subjects.OFFER, autoscaler.scale_up.offer, name))
            endpoints.append(bus.serving(subjects.GROW, autoscaler.scale_up.grow, name))
        return endpoints
