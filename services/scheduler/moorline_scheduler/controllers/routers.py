"""Tells the clusters which routers the submitted claims, templates and classes name, so that no pod is given one."""

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_scheduler.store.dependencies import Dependencies

_REPEAT_SECONDS = 1.0
"""For the agents that missed it."""
_PAUSE_SECONDS = 0.05


class RouterAnnouncer:
    def __init__(self, bus: Bus, dependencies: Dependencies, clock: Clock) -> None:
        self._bus = bus
        self._dependencies = dependencies
        self._controller = PeriodicController(
            "the announcement of routers", self._announce, clock, period=_REPEAT_SECONDS, pause=_PAUSE_SECONDS
        )
        dependencies.on_change(self._controller.trigger)

    async def run(self) -> None:
        await self._controller.run()

    async def _announce(self) -> None:
        routers = self._dependencies.routers()
        one_message = next(batches(routers, len(routers))) if routers else ()
        await self._bus.publish(subjects.ROUTERS, m.Routers(one_message))
