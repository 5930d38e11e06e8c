"""Puts scaling together for one term of the agent."""

import functools

from moorline_agent.cluster import Cluster
from moorline_agent.local import LocalScheduler
from moorline_agent.releasing import Releasing
from moorline_agent.scaling.growing import Growing
from moorline_agent.scaling.management import Management
from moorline_agent.scaling.reporting import report
from moorline_agent.scaling.shrinking import Shrinking
from moorline_agent.scaling.surveying import Surveying
from moorline_agent.settings import Scaling
from moorline_common import messages as m
from moorline_common.tasks import first, owned
from moorline_kube.cache import Cache
from moorline_kube.port import ClusterPort
from moorline_model import kinds


class Scaler:
    """Make it before the cluster's cache runs, and run it once that is filled."""

    def __init__(
        self, cluster: Cluster, port: ClusterPort, local: LocalScheduler, releasing: Releasing, settings: Scaling
    ) -> None:
        self._name, self._daemons = cluster.state.name, Cache(cluster.port, [kinds.DAEMON_SET])
        self._management = management = Management(port, settings, cluster.state.name)
        self._surveying = Surveying(cluster, management, settings)
        self.growing = Growing(cluster, management, self._surveying, local, self._daemons, settings)
        self._shrinking = Shrinking(cluster, management, self._surveying, settings)
        management.on_destroyed = lambda machine: releasing.destroyed(machine.status.node_ref.name)

    async def run(self) -> None:
        async with owned() as tasks:
            tasks.create_task(self._daemons.run())
            await self._daemons.filled()
            await first(self._management.run(), self.growing.run(), self._shrinking.run())

    def count(self) -> int:
        return len(self._surveying.latest)

    async def groups(self, _: m.Empty) -> m.Groups:
        standings = (standing for _, standing in sorted(self._surveying.latest.items()))
        return m.Groups(tuple(map(functools.partial(report, self._name), standings)), scaling=True)
