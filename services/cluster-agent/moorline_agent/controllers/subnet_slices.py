"""Publishes the cluster's share of each Subnet as a ResourceSlice."""

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_kube import slices
from moorline_model import kinds, names
from moorline_model.network.devices import subnet_slice

_PAUSE_SECONDS = 0.2
_BACKOFF = Backoff(first=0.5, longest=2)


class SubnetSlices:
    def __init__(self, cluster: Cluster, grants: GrantSync, clock: Clock) -> None:
        self._cluster = cluster
        self._controller = PeriodicController(
            "the Subnets' ResourceSlices", self._reconcile, clock, period=None, pause=_PAUSE_SECONDS, backoff=_BACKOFF
        )
        cluster.informer.listen(kinds.SLICE, lambda _old, _new: self._controller.trigger())
        grants.on_change(self._controller.trigger)

    async def run(self) -> None:
        await self._controller.run()

    async def _reconcile(self) -> None:
        cluster = self._cluster
        wanted = [
            subnet_slice(subnet, (space.plan.usable[name] & space.granted).size)
            for space in cluster.state.address_cache.spaces.values()
            for name, subnet in space.plan.subnets.items()
            if subnet.reaches_cluster(cluster.name)
        ]
        published = cluster.informer.of(kinds.SLICE).values()
        ours = [piece for piece in published if piece.metadata.labels.get(names.PUBLISHER_LABEL) == "agent"]
        await slices.publish(cluster.client, cluster.informer, wanted, ours)
