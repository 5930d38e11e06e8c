"""Finds the pods that a store restored from a backup believes unplaced, before they are placed a second time.

A scheduler cannot tell a restore from a restart, so it asks after each. It gives silent clusters only a few seconds.
"""

import asyncio
import contextlib
import time

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus import Bus, batches
from moorline_common.errors import Rejected, Unavailable
from moorline_scheduler.desk import Desk
from moorline_scheduler.workloads import Workload

_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.1
_PER_MESSAGE = 2000


class Recovering:
    def __init__(self, bus: Bus, desk: Desk) -> None:
        """Keeps the pods that are unplaced now from everyone else, until `run` is over."""
        self._bus, self._desk = bus, desk
        unplaced = (each for each in desk.books.workloads.values() if each.stage in ("pending", "committing"))
        self._doubtful = {each.key: (each, desk.books.revision(each.key)) for each in unplaced}
        desk.busy.update(self._doubtful)

    async def run(self) -> None:
        if not self._doubtful:
            return
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS), asyncio.TaskGroup() as tasks:
                for cluster in self._desk.fleet.known():
                    tasks.create_task(self._ask(cluster))
        self._desk.let_go(list(self._doubtful))

    async def _ask(self, cluster: str) -> None:
        elsewhere = (each.attempt for each, _ in self._doubtful.values() if each.cluster != cluster)
        for attempts in batches(elsewhere, _PER_MESSAGE):
            while not await self._adopt(cluster, attempts):
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _adopt(self, cluster: str, attempts: tuple[m.Attempt, ...]) -> bool:
        """A pod that another scheduler has placed meanwhile is found too, and then the write loses."""
        if not self._desk.fleet.is_live(cluster, time.monotonic()):
            return False
        try:
            found = await self._bus.call(subjects.FIND, m.Attempts(attempts), cluster)
        except (Unavailable, Rejected):
            return False
        records = (self._doubtful[each.pod] for each in set(attempts).intersection(found.attempts))
        results = await self._desk.books.write_all([(_sent_to(each, cluster), revision) for each, revision in records])
        return not any(isinstance(each, Unavailable) for each in results)


def _sent_to(workload: Workload, cluster: str) -> Workload:
    """From there, it is settled like any commit whose answer was lost."""
    return replace(workload, stage="committing", cluster=cluster)
