"""Puts scaling together for one term of the agent."""

import functools

from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.reports import report
from moorline_agent.autoscaler.scale_down import ScaleDownController
from moorline_agent.autoscaler.scale_up import ScaleUpController
from moorline_agent.autoscaler.state_registry import NodeGroupRegistry
from moorline_agent.cluster import Cluster
from moorline_agent.config import AutoscalerConfig
from moorline_agent.controllers.claim_gc import ClaimGc
from moorline_agent.scheduler.cycle import Scheduler
from moorline_common import messages as m
from moorline_common.runtime.tasks import run_until_first, task_scope
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds


class Autoscaler:
    """Make it before the cluster's cache runs, and run it once that is filled."""

    def __init__(
        self, cluster: Cluster, client: KubeClient, local: Scheduler, releasing: ClaimGc, config: AutoscalerConfig
    ) -> None:
        self._name, self._daemons = cluster.state.name, Informer(cluster.client, [kinds.DAEMON_SET])
        self._management = management = ClusterApiWatcher(client, config, cluster.state.name)
        self._surveying = NodeGroupRegistry(cluster, management, config)
        self.growing = ScaleUpController(cluster, management, self._surveying, local, self._daemons, config)
        self._shrinking = ScaleDownController(cluster, management, self._surveying, config)
        management.on_destroyed = lambda machine: releasing.destroyed(machine.status.node_ref.name)

    async def run(self) -> None:
        async with task_scope() as tasks:
            tasks.create_task(self._daemons.run())
            await self._daemons.filled()
            await run_until_first(self._management.run(), self.growing.run(), self._shrinking.run())

    def count(self) -> int:
        return len(self._surveying.latest)

    async def groups(self, _: m.Empty) -> m.Groups:
        standings = (standing for _, standing in sorted(self._surveying.latest.items()))
        return m.Groups(tuple(map(functools.partial(report, self._name), standings)), scaling=True)
