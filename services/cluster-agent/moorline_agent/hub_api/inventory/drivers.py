"""Finds out which of the cluster's node drivers answer. It asks them only while somebody looks at the page."""

import asyncio
import contextlib
from collections.abc import Mapping

from moorline_agent.cluster import Cluster
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_model import kinds

_AT_ONCE = 256
_TRIES = 2
_PAUSE_SECONDS = 3.0
_PAUSE_PER_NODE = 0.005
"""A large cluster's drivers are asked less often."""
_OUTDATED_SECONDS = 10.0
"""If no round has followed the pause for this long, the answers are forgotten."""
_FIRST_ROUND_SECONDS = 1.0


class DriverMonitor:
    def __init__(self, cluster: Cluster, bus: Bus, clock: Clock) -> None:
        self._cluster = cluster
        self._bus = bus
        self._clock = clock
        self._answers: dict[str, m.DriverHealth | None] = {}
        self._is_wanted = False
        self._next_round = 0.0
        self._round_ended = asyncio.Event()
        self._controller = PeriodicController("the node drivers' health", self._ask_all, clock, period=None)

    async def run(self) -> None:
        await self._controller.run()

    async def answers(self) -> Mapping[str, m.DriverHealth | None]:
        """Returns each driver's last answer by node, or None if it gave none. A node that was not asked is left out.

        It starts the next round if that is due, and waits a moment for it only if nothing is known.
        """
        overdue = self._clock.monotonic() - self._next_round
        if overdue >= 0 and not self._is_wanted:
            if overdue > _OUTDATED_SECONDS:
                self._answers.clear()
            self._is_wanted = True
            self._round_ended.clear()
            self._controller.trigger()
        if not self._answers:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._round_ended.wait(), _FIRST_ROUND_SECONDS)
        return self._answers

    async def _ask_all(self) -> None:
        if not self._is_wanted:
            return
        nodes = {node.name for node in self._cluster.informer.of(kinds.NODE).values()}
        self._answers = {node: answer for node, answer in self._answers.items() if node in nodes}
        slots = asyncio.Semaphore(_AT_ONCE)
        await asyncio.gather(*(self._ask(node, slots) for node in nodes))
        self._next_round = self._clock.monotonic() + _PAUSE_SECONDS + _PAUSE_PER_NODE * len(nodes)
        self._is_wanted = False
        self._round_ended.set()

    async def _ask(self, node: str, slots: asyncio.Semaphore) -> None:
        """Asks one driver. Neither a refusal by NATS nor a broken link says anything about that driver."""
        async with slots:
            for _ in range(_TRIES):
                try:
                    self._answers[node] = await self._bus.call(
                        subjects.DRIVER_HEALTH, m.Empty(), self._cluster.name, node
                    )
                    return
                except Unavailable:
                    continue
                except Rejected:
                    return
            if self._bus.is_up:
                self._answers[node] = None
