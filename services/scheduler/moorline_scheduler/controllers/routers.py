"""Tells the clusters which routers the submitted claims, templates and classes name, so that no pod is given one."""

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_common.sites.pace import slowdown
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.dependencies import Dependencies

_REPEAT_SECONDS = 1.0
"""For the agents that missed it."""
_PAUSE_SECONDS = 0.05


class RouterAnnouncer:
    def __init__(self, bus: Bus, dependencies: Dependencies, clusters: ClusterHealth, clock: Clock) -> None:
        self._bus = bus
        self._dependencies = dependencies
        self._clusters = clusters
        self._controller = PeriodicController(
            "the announcement of routers", self._announce, clock, period=None, pause=_PAUSE_SECONDS
        )
        dependencies.on_change(self._controller.trigger)
        clusters.on_news(lambda news: self._controller.trigger() if news.has_gap else None)

    async def run(self) -> None:
        await self._controller.run()

    async def _announce(self) -> Requeue:
        routers = self._dependencies.routers()
        one_message = next(batches(routers, len(routers))) if routers else ()
        await self._bus.publish(subjects.ROUTERS, m.Routers(one_message))
        return Requeue(_REPEAT_SECONDS * slowdown(len(self._clusters.hub.sites)))
