"""Adds the nodes that waiting pods need: any scheduler's in the cluster, and the fleet's that it has been given."""

import functools
import logging
from typing import NamedTuple

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.foreign_pods import ForeignPods, urgency
from moorline_agent.autoscaler.node_group import NodeGroupStatus
from moorline_agent.autoscaler.registry import NodeGroupRegistry
from moorline_agent.bundles import resolve_bundle
from moorline_agent.cluster import Cluster
from moorline_agent.config import AutoscalerConfig
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.scheduler.attempt import PodQueue
from moorline_agent.scheduler.local_pods import LocalPods
from moorline_agent.scheduler.preemptor import Preemptor
from moorline_common import messages as m
from moorline_common.errors import Conflict, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import THROTTLED, ApiError
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.api.reports import ScaleUp
from moorline_model.k8s.pods import Pod
from moorline_model.node_groups.templates import NodeTemplate, complete
from moorline_model.reasons.verdicts import ScaleUpStatus
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.preemption.eligibility import is_spared_by_kube_scheduler
from moorline_scheduling.scale_up.estimator import Estimator
from moorline_scheduling.scale_up.forecast import (
    MOST_PODS,
    GroupOutcome,
    PodEquivalenceGroup,
    ScaleUpPlan,
    plan_scale_up,
)

_GATHER_SECONDS = 0.1
_PERIOD_SECONDS = 1.0
_DEMAND_SECONDS = 10.0
"""A scheduler repeats its demands well within this time."""
_TRIES = 4
_BACKOFF = Backoff(first=1, longest=2)
log = logging.getLogger(__name__)
_decisions = DecisionLog(__name__)


class _Plan(NamedTuple):
    scale_ups: list[ScaleUp]
    local: list[tuple[list[Pod], GroupOutcome]]
    answer: m.Prospects


class ScaleUpController:
    def __init__(
        self,
        *,
        cluster: Cluster,
        capi: ClusterApiWatcher,
        registry: NodeGroupRegistry,
        queue: PodQueue,
        local_pods: LocalPods,
        preemptor: Preemptor,
        status: PodStatusWriter,
        events: EventRecorder,
        grants: GrantSync,
        daemons: Informer,
        config: AutoscalerConfig,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._capi = capi
        self._registry = registry
        self._own = local_pods
        self._preemptor = preemptor
        self._status = status
        self._grants = grants
        self._daemons = daemons
        self._config = config
        self._clock = clock
        self._promised: dict[str, tuple[m.Demands, float]] = {}
        """By scheduler, the pods that the cluster is growing for, and when that request lapses."""
        self._controller = PeriodicController(
            "the scale-up of node groups", self._reconcile, clock, period=_PERIOD_SECONDS, backoff=_BACKOFF
        )
        queue.on_nodes_wanted(self._controller.trigger)
        capi.on_change(self._controller.trigger)
        grants.on_change(self._controller.trigger)
        grants.keep_all(_DEMAND_SECONDS)
        self._foreign = ForeignPods(cluster, events, self._controller.trigger)

    async def run(self) -> None:
        await self._controller.run()

    async def offer(self, request: m.Demands) -> m.Prospects:
        """Says what the cluster could do for these pods, beside those it has promised nodes to. It changes nothing."""
        try:
            async with self._registry.lock:
                return self._plan(await self._registry.refresh(), request, is_promised=False).answer
        except ApiError as error:
            raise Unavailable(str(error)) from None

    async def grow(self, request: m.Demands) -> m.Prospects:
        """Adds nodes for fleet pods, which happens only here, on a fresh request. It replaces that scheduler's last."""
        now = self._clock.monotonic()
        self._promised[request.scheduler] = request, now + _DEMAND_SECONDS
        try:
            return await self._grow(request, now)
        except ApiError as error:
            raise Unavailable(str(error)) from None

    def estimator(self, state: ClusterState) -> Estimator:
        """Returns an estimator with the groups as they were last seen."""
        daemons = [daemon_set.pod for daemon_set in self._daemons.of(kinds.DAEMON_SET).values()]
        return Estimator(state, [status.offer for status in self._registry.latest.values()], daemons)

    async def _reconcile(self) -> None:
        started = self._clock.monotonic()
        await self._clock.sleep(_GATHER_SECONDS)
        cpu_before = self._clock.cpu_time()
        await self._grow(None, started)
        await self._clock.sleep(min(3 * (self._clock.cpu_time() - cpu_before), 10))  # placing pods comes first

    async def _grow(self, request: m.Demands | None, started: float) -> m.Prospects:
        async with self._registry.lock:
            for _ in range(_TRIES):  # a group that cannot be scaled changes the plan for the others
                statuses = await self._registry.refresh()
                plan = self._plan(statuses, request, is_promised=True)
                if all([await self._raise_replicas(statuses[step.group], step, started) for step in plan.scale_ups]):
                    break
        for pods, outcome in plan.local:
            status = self._status if pods[0].spec.scheduler_name == names.SCHEDULER else self._foreign
            for pod, group in zip(pods, outcome.groups, strict=False):
                if group:
                    status.set_scale_up(pod, ScaleUpStatus(cluster=self._cluster.name, group=group))
            for pod in pods[len(outcome.groups) :]:
                status.set_scale_up(pod, ScaleUpStatus(verdicts=outcome.verdicts))
        return plan.answer

    def _plan(self, statuses: dict[str, NodeGroupStatus], request: m.Demands | None, *, is_promised: bool) -> _Plan:
        """Plans for other schedulers' promised pods, the request's pods and the local pods together.

        The first cannot ask for a node now, so they go first, and no newcomer takes their room without adding one.
        The request's pods go before the local ones if they are promised, and after them if it is only a question.
        """
        now = self._clock.monotonic()
        self._promised = {name: (demands, until) for name, (demands, until) in self._promised.items() if until > now}
        replaced = request.scheduler if request and is_promised else None
        others = [demands for name, (demands, _) in self._promised.items() if name != replaced]
        demands = request.demands if request else ()
        local_pods = self._local_pods() if statuses else []
        groups = {
            "others": [self._fleet_group(demand, may_grow=False) for other in others for demand in other.demands],
            "request": [self._fleet_group(demand, may_grow=True) for demand in demands],
            "local": list(map(self._local_group, local_pods)),
        }
        order = ("others", "request", "local") if is_promised else ("others", "local", "request")
        waiting = [group for part in order for group in groups[part]]
        plan = self._simulate(statuses, waiting)
        if is_promised:
            self._grants.earmark(plan.earmarked)
            self._grants.want(plan.wants)
            if self._capi.is_loaded and not any(status.arriving for status in statuses.values()):
                self._grants.keep_all(0)
        remaining = iter(plan.outcomes)
        outcomes = {part: [next(remaining) for _ in groups[part]] for part in order}
        prospects = tuple(map(self._prospect, demands, outcomes["request"]))
        return _Plan(
            scale_ups=plan.scale_ups,
            local=list(zip(local_pods, outcomes["local"], strict=True)),
            answer=m.Prospects(prospects=prospects),
        )

    def _simulate(
        self,
        statuses: dict[str, NodeGroupStatus],
        waiting: list[PodEquivalenceGroup],
    ) -> ScaleUpPlan:
        if not waiting:
            return ScaleUpPlan(outcomes=[], scale_ups=[], earmarked={})
        templates = (complete(status.template) for status in statuses.values() for _ in status.arriving)
        arriving = (template for template in templates if isinstance(template, NodeTemplate))
        return plan_scale_up(self.estimator(self._cluster.state), arriving, waiting)

    def _local_pods(self) -> list[list[Pod]]:
        foreign = ([pod for pod in pods if not self._cluster.is_placed(pod)] for pods in self._foreign.wanting_nodes())
        groups = (*self._own.wanting_nodes(), *filter(None, foreign))
        return sorted(groups, key=lambda pods: urgency(pods[0]))

    def _local_group(self, pods: list[Pod]) -> PodEquivalenceGroup:
        state = self._cluster.state
        resolvers = [functools.partial(state.resolve, pod) for pod in pods[:MOST_PODS]]
        if pods[0].spec.scheduler_name == names.SCHEDULER:
            return PodEquivalenceGroup(resolvers, is_spared=self._preemptor.is_spared)
        return PodEquivalenceGroup(resolvers, is_spared=functools.partial(is_spared_by_kube_scheduler, state, pods[0]))

    def _fleet_group(self, demand: m.Demand, *, may_grow: bool) -> PodEquivalenceGroup:
        pod = demand.bundle.pod
        resolvers = []
        for workload in self._unplaced(demand):
            body = pod | {"metadata": pod["metadata"] | {"name": demand.pods[workload]}}
            bundle = replace(demand.bundle, pod=body)
            resolvers.append(functools.partial(resolve_bundle, self._cluster.state, bundle, workload))
        return PodEquivalenceGroup(resolvers, may_grow, self._preemptor.is_spared)

    def _prospect(self, demand: m.Demand, outcome: GroupOutcome) -> m.Prospect:
        unplaced = self._unplaced(demand)
        groups = dict.fromkeys(demand.pods.keys() - unplaced, "") | dict(zip(unplaced, outcome.groups, strict=False))
        return m.Prospect(groups=groups, rank=outcome.rank, verdicts=outcome.verdicts)

    def _unplaced(self, demand: m.Demand) -> list[str]:
        """Returns the demand's workloads, less those that are being committed here and so have their room."""
        namespace = demand.bundle.pod["metadata"]["namespace"]
        unplaced = []
        for workload, name in demand.pods.items():
            pod = self._cluster.pod((namespace, name))
            is_created = pod is not None and pod.metadata.annotations.get(names.WORKLOAD) == workload
            if not is_created and workload not in self._cluster.state.pods.by_uid:
                unplaced.append(workload)
        return unplaced

    async def _raise_replicas(self, status: NodeGroupStatus, step: ScaleUp, started: float) -> bool:
        """Scales one group up, and returns whether the plan still holds."""
        if status.removing:  # Cluster API would keep the node that is being removed, so this waits
            return True
        now = self._clock.time()
        checkpoint = status.checkpoint
        overdue_from = now - status.provision_seconds if checkpoint.overdue_from is None else checkpoint.overdue_from
        await self._registry.store(step.group, replace(checkpoint, requested_at=now, overdue_from=overdue_from))
        try:
            await self._capi.scale(status.group, step.after)
        except Conflict:
            return False
        except ApiError as error:
            if error.status == THROTTLED:  # which says nothing about the group
                raise
            log.warning("cannot grow %s: %s", step.group, error)
            await self._registry.store(
                step.group, checkpoint.failed(f"it could not be scaled: {error}", self._config, now)
            )
            return False
        _decisions.info("scaled-up", group=step.group, before=step.before, after=step.after)
        metrics.SCALINGS.labels("up").inc()
        metrics.SCALE_UP.labels("decide").observe(self._clock.monotonic() - started)
        return True
