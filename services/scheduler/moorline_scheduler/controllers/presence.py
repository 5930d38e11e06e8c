"""Tells the other schedulers that this one is there, and notices which of them are."""

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_scheduler.sharding import ShardRing

_PERIOD_SECONDS = 1.0
_PAUSE_SECONDS = 0.05


class PresenceController:
    def __init__(self, bus: Bus, ring: ShardRing, clock: Clock) -> None:
        self._bus = bus
        self._ring = ring
        self._controller = PeriodicController(
            "the scheduler's presence", self._reconcile, clock, period=_PERIOD_SECONDS, pause=_PAUSE_SECONDS
        )

    async def run(self) -> None:
        async with self._bus.listening(subjects.ROLL_CALL, lambda _: self._controller.trigger()):
            await self._controller.run()

    async def _reconcile(self) -> None:
        self._ring.drop_silent_peers()
        await self._bus.publish(subjects.PRESENCE, m.Presence(self._ring.identity))
