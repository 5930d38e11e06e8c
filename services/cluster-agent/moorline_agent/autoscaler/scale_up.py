"""Adds the nodes that waiting pods need: the cluster's own pods, and the fleet's that a scheduler has given it."""

import asyncio
import functools
import logging
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.node_group import NodeGroupStatus
from moorline_agent.autoscaler.state_registry import NodeGroupRegistry
from moorline_agent.bundles import resolve_bundle
from moorline_agent.cluster import Cluster
from moorline_agent.config import AutoscalerConfig
from moorline_agent.scheduler.cycle import Scheduler
from moorline_common import messages as m
from moorline_common.errors import Unavailable
from moorline_common.runtime.tasks import nudged
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.api.reports import ScaleUp, ScaleUpStatus
from moorline_model.k8s.pods import Pod
from moorline_model.network.addresses import AddressSet
from moorline_model.node_groups.templates import NodeTemplate, complete
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.scale_up.estimator import Estimator
from moorline_scheduling.scale_up.forecast import (
    MOST_PODS,
    GroupOutcome,
    PodEquivalenceGroup,
    ScaleUpPlan,
    plan_scale_up,
)

_GATHER_SECONDS = 0.1
_LOOK_SECONDS = 1.0
_DEMAND_SECONDS = 10.0
"""A scheduler repeats its demands well within this time."""
_TRIES = 4
log = logging.getLogger(__name__)


class _Look(NamedTuple):
    forecast: ScaleUpPlan
    local: list[tuple[list[Pod], GroupOutcome]]
    prospects: m.Prospects


class ScaleUpController:
    def __init__(
        self,
        cluster: Cluster,
        management: ClusterApiWatcher,
        surveying: NodeGroupRegistry,
        local: Scheduler,
        daemons: Informer,
        config: AutoscalerConfig,
    ) -> None:
        self._cluster, self._management, self._surveying = cluster, management, surveying
        self._local, self._daemons, self._config = local, daemons, config
        self._promised: dict[str, tuple[m.Demands, float]] = {}
        self._due = asyncio.Event()
        local.on_stuck = management.on_change = self._due.set

    async def run(self) -> None:
        while True:
            await nudged(self._due, _LOOK_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
            started, busy = time.monotonic() - _GATHER_SECONDS, time.process_time()
            try:
                await self._grow(None, started)
            except API_ERRORS as error:
                log.warning("cannot scale the node groups: %s", error)
                await asyncio.sleep(_LOOK_SECONDS)
            except Exception:  # scheduling goes on
                log.exception("cannot work out which nodes are needed")
                await asyncio.sleep(_DEMAND_SECONDS)
            await asyncio.sleep(min(3 * (time.process_time() - busy), 10))  # placing pods comes first

    async def offer(self, request: m.Demands) -> m.Prospects:
        """What the cluster could do for these pods, beside those it has promised nodes to. It changes nothing."""
        try:
            async with self._surveying.turn:
                return self._look(await self._surveying.survey(), request, promised=False).prospects
        except ApiError as error:
            raise Unavailable(str(error)) from None

    async def grow(self, request: m.Demands) -> m.Prospects:
        """The request replaces that scheduler's last. Nodes are added for a fleet pod only here, while it is fresh."""
        self._promised[request.scheduler] = request, time.monotonic() + _DEMAND_SECONDS
        try:
            return await self._grow(request, time.monotonic())
        except ApiError as error:
            raise Unavailable(str(error)) from None

    def growth(self, state: ClusterState) -> Estimator:
        """With the groups as they were last surveyed."""
        daemons = [each.pod for each in self._daemons.of(kinds.DAEMON_SET).values()]
        return Estimator(state, [each.offer for each in self._surveying.latest.values()], daemons)

    async def _grow(self, request: m.Demands | None, started: float) -> m.Prospects:
        async with self._surveying.turn:
            for _ in range(_TRIES):
                standings = await self._surveying.survey()
                look = self._look(standings, request, promised=True)
                if all([await self._raise(standings[each.group], each, started) for each in look.forecast.scale_ups]):
                    break
        for pods, answer in look.local:
            for number, pod in enumerate(pods):
                if number >= len(answer.groups):
                    self._local.advise(pod.key, ScaleUpStatus(verdicts=answer.verdicts))
                elif answer.groups[number]:
                    self._local.advise(pod.key, ScaleUpStatus(self._cluster.state.name, answer.groups[number]))
        return look.prospects

    def _look(self, standings: dict[str, NodeGroupStatus], request: m.Demands | None, *, promised: bool) -> _Look:
        """Pods that cannot ask for a node now go first, so that a newcomer never takes theirs without adding one."""
        state, now = self._cluster.state, time.monotonic()
        self._promised = {name: entry for name, entry in self._promised.items() if entry[1] > now}
        replaced = request.scheduler if request and promised else None
        others = [each for name, (each, _) in self._promised.items() if name != replaced]
        held = [self._wish(d, self._unplaced(d), may_grow=False) for each in others for d in each.demands]
        shapes = self._local.stuck() if standings else []
        own = [
            PodEquivalenceGroup([functools.partial(state.resolve, pod) for pod in pods[:MOST_PODS]]) for pods in shapes
        ]
        waiting = [(demand, self._unplaced(demand)) for demand in (request.demands if request else ())]
        fresh = [self._wish(demand, workloads, may_grow=True) for demand, workloads in waiting]
        earmarked = request.earmarked if request else others[-1].earmarked if others else {}
        forecast = self._foresee(standings, [*held, *(fresh + own if promised else own + fresh)], earmarked)
        rest = forecast.answers[len(held) :]
        answers, local = (rest, rest[len(fresh) :]) if promised else (rest[len(own) :], rest)
        prospects = tuple(
            m.Prospect(
                dict.fromkeys(demand.pods.keys() - set(workloads), "")
                | dict(zip(workloads, answer.groups, strict=False)),
                answer.rank,
                answer.verdicts,
            )
            for (demand, workloads), answer in zip(waiting, answers, strict=False)
        )
        return _Look(forecast, list(zip(shapes, local, strict=False)), m.Prospects(prospects, forecast.earmarked))

    def _foresee(
        self,
        standings: dict[str, NodeGroupStatus],
        wishes: Sequence[PodEquivalenceGroup],
        earmarked: Mapping[str, AddressSet],
    ) -> ScaleUpPlan:
        if not wishes:
            return ScaleUpPlan([], [], {})
        growth = self.growth(self._cluster.state)
        templates = (complete(each.template) for each in standings.values() for _ in each.arriving)
        return plan_scale_up(growth, (each for each in templates if isinstance(each, NodeTemplate)), wishes, earmarked)

    def _unplaced(self, demand: m.Demand) -> list[str]:
        """A pod that is being committed here already has its room."""
        pods, namespace = self._cluster.informer.of(kinds.POD), demand.bundle.pod["metadata"]["namespace"]
        return [
            workload
            for workload, name in demand.pods.items()
            if workload not in self._cluster.state.pods.by_uid
            and not ((pod := pods.get((namespace, name))) and pod.metadata.annotations.get(names.WORKLOAD) == workload)
        ]

    def _wish(self, demand: m.Demand, workloads: list[str], *, may_grow: bool) -> PodEquivalenceGroup:
        state, pod = self._cluster.state, demand.bundle.pod
        bodies = {each: pod | {"metadata": pod["metadata"] | {"name": demand.pods[each]}} for each in workloads}
        askers = [
            functools.partial(resolve_bundle, state, replace(demand.bundle, pod=bodies[each]), each)
            for each in workloads
        ]
        return PodEquivalenceGroup(askers, may_grow)

    async def _raise(self, standing: NodeGroupStatus, scale_up: ScaleUp, started: float) -> bool:
        """Says whether the look stands. A group that is losing a node waits, or Cluster API would keep that node."""
        if standing.removing:
            return True
        now = time.time()
        judged = now - standing.patience if standing.memory.judged is None else standing.memory.judged
        await self._surveying.remember(scale_up.group, replace(standing.memory, asked=now, judged=judged))
        try:
            self._cluster.check_lead()
            await self._management.scale(standing.group, scale_up.after)
        except ApiError as error:
            if error.status != CONFLICT:
                log.warning("cannot grow %s: %s", scale_up.group, error)
                failed = standing.memory.failed(f"it could not be scaled: {error}", self._config, now)
                await self._surveying.remember(scale_up.group, failed)
            return False
        log.info("growing %s from %d to %d", scale_up.group, scale_up.before, scale_up.after)
        metrics.SCALINGS.labels("up").inc()
        metrics.SCALE_UP.labels("decide").observe(time.monotonic() - started)
        return True
