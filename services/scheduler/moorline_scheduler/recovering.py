"""Finds the pods that run although a lost or restored store has no record of that, so that none is placed again.

A scheduler cannot tell a restore from a restart, so it asks each cluster once, as soon as that answers.
"""

import asyncio
import contextlib
import time

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.tasks import owned
from moorline_model.meta import Key
from moorline_scheduler import workloads
from moorline_scheduler.desk import Desk
from moorline_scheduler.workloads import Workload

_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.1


class Recovering:
    def __init__(self, bus: Bus, desk: Desk) -> None:
        """The pods that are unplaced now wait until every known cluster has answered, or for a few seconds."""
        self._bus, self._desk = bus, desk
        self._held = list(self._unplaced())
        desk.busy.update(self._held)

    async def run(self) -> None:
        desk, deadline, asked = self._desk, time.monotonic() + _PATIENCE_SECONDS, dict[str, asyncio.Task[None]]()
        async with owned() as tasks:
            while True:
                for cluster in set(desk.fleet.known()) - asked.keys():
                    asked[cluster] = tasks.create_task(self._ask(cluster))
                if self._held and (all(each.done() for each in asked.values()) or time.monotonic() > deadline):
                    desk.let_go(self._held)
                    self._held = []
                await asyncio.sleep(_PAUSE_SECONDS)

    def _unplaced(self) -> dict[Key, tuple[Workload, int]]:
        books = self._desk.books
        return {key: (each, books.revision(key)) for key, each in books.workloads.items() if not each.placement}

    async def _ask(self, cluster: str) -> None:
        after: Key | None = None
        while True:
            with contextlib.suppress(Unavailable, Rejected):
                while self._desk.fleet.is_live(cluster, time.monotonic()):
                    page = await self._adopt(cluster, after)
                    if not page.more:
                        return
                    after = page.pods[-1].key
            await asyncio.sleep(_PAUSE_SECONDS)

    async def _adopt(self, cluster: str, after: Key | None) -> m.Tenants:
        """Each write is over what was stored before the question. So one about a pod that has moved on since loses."""
        books, unplaced, writes = self._desk.books, self._unplaced(), []
        page = await self._bus.call(subjects.TENANTS, m.ListTenants(after), cluster)
        for tenant in page.pods:
            record, revision = unplaced.get(tenant.key, (None, 0))
            if record and record.id == tenant.workload and record.cluster != cluster:
                writes.append((workloads.found_in(record, cluster), revision))
            elif tenant.key not in books.workloads:
                writes.append((workloads.found_in(workloads.stand_in(tenant, time.time()), cluster), 0))
        for result in await books.write_all(writes):
            if isinstance(result, Unavailable):
                raise result
        return page
