"""Puts scaling together for one term of the agent."""

from collections.abc import Callable

from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.device_templates import DeviceTemplateStatusWriter
from moorline_agent.autoscaler.registry import NodeGroupRegistry
from moorline_agent.autoscaler.reports import group_report
from moorline_agent.autoscaler.scale_down import ScaleDownController
from moorline_agent.autoscaler.scale_up import ScaleUpController
from moorline_agent.cluster import Cluster
from moorline_agent.config import AutoscalerConfig
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.scheduler.attempt import PodQueue
from moorline_agent.scheduler.local_pods import LocalPods
from moorline_agent.scheduler.preemptor import Preemptor
from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import run_until_first, task_scope
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds


class Autoscaler:
    def __init__(
        self,
        *,
        cluster: Cluster,
        management: KubeClient,
        config: AutoscalerConfig,
        queue: PodQueue,
        local_pods: LocalPods,
        preemptor: Preemptor,
        status: PodStatusWriter,
        events: EventRecorder,
        grants: GrantSync,
        on_node_destroyed: Callable[[str], None],
        clock: Clock,
    ) -> None:
        """`management` is the cluster that keeps the Cluster API objects, which may be this one."""
        self._name = cluster.name
        self._daemons = Informer(cluster.client, [kinds.DAEMON_SET], clock)
        self._capi = ClusterApiWatcher(management, config, cluster.name, on_node_destroyed, clock)
        self._registry = NodeGroupRegistry(cluster, self._capi, config, clock)
        self._template_status = DeviceTemplateStatusWriter(self._capi, clock)
        self._scale_down = ScaleDownController(cluster, self._capi, self._registry, config, clock)
        self.scale_up = ScaleUpController(
            cluster=cluster,
            capi=self._capi,
            registry=self._registry,
            queue=queue,
            local_pods=local_pods,
            preemptor=preemptor,
            status=status,
            events=events,
            grants=grants,
            daemons=self._daemons,
            config=config,
            clock=clock,
        )

    async def run(self) -> None:
        async with task_scope() as tasks:
            tasks.create_task(self._daemons.run())
            await self._daemons.synced()
            await run_until_first(
                self._capi.run(), self.scale_up.run(), self._scale_down.run(), self._template_status.run()
            )

    def group_count(self) -> int:
        return len(self._registry.latest)

    async def groups(self, _: m.Empty) -> m.Groups:
        latest = self._registry.latest
        return m.Groups(groups=tuple(group_report(self._name, latest[name]) for name in sorted(latest)), scaling=True)


async def no_groups(_: m.Empty) -> m.Groups:
    """Answers for an agent that does not scale."""
    return m.Groups()
