"""Finds the pods that run although a lost or restored store has no record of that, so that none is placed again.

A scheduler cannot tell a restore from a restart, so it asks each cluster for its pods as soon as that answers. One
that the books do not have there is a stray. It takes over its name's record once that stands for no other pod that
may be running, and until then nothing is placed under the name.
"""

import asyncio
import contextlib
import logging
import time

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.store import Conflict
from moorline_common.tasks import owned
from moorline_model import kinds
from moorline_model.meta import Key
from moorline_scheduler import workloads
from moorline_scheduler.books import record_key
from moorline_scheduler.desk import Desk

_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 0.1
log = logging.getLogger(__name__)


class Recovering:
    def __init__(self, bus: Bus, desk: Desk) -> None:
        """The pods that are unplaced now wait until every known cluster has answered, or for a few seconds."""
        self._bus, self._desk = bus, desk
        self._held = [key for key, each in desk.books.workloads.items() if not each.placement]
        self._answered: set[str] = set()
        desk.busy.update(self._held)

    async def run(self) -> None:
        desk, deadline, asked = self._desk, time.monotonic() + _PATIENCE_SECONDS, set[str]()
        async with owned() as tasks:
            while True:
                for cluster in set(desk.fleet.known()) - asked:
                    asked.add(cluster)
                    tasks.create_task(self._recover(cluster))
                if self._held and (asked == self._answered or time.monotonic() > deadline):
                    desk.let_go(self._held)
                    self._held = []
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _recover(self, cluster: str) -> None:
        desk, records, marks = self._desk, self._desk.books.workloads, dict[Key, int]()
        while (strays := await self._tenants(cluster)) is None:
            await asyncio.sleep(_PAUSE_SECONDS)
        for key, tenant in strays.items():
            if (record := records.get(key)) and record.placement and not workloads.is_of(record, tenant, cluster):
                log.warning("cluster %s runs a pod %s/%s that is not the recorded one", cluster, *key)
        while True:
            strays = {key: each for key, each in strays.items() if not workloads.is_of(records.get(key), each, cluster)}
            desk.set_strays(cluster, set(strays))
            self._answered.add(cluster)
            if not strays:
                return
            await asyncio.sleep(_PAUSE_SECONDS)
            with contextlib.suppress(Unavailable):
                strays = await self._adopt(cluster, strays, marks) if cluster in desk.fleet.known() else {}

    async def _tenants(self, cluster: str) -> dict[Key, m.Tenant] | None:
        """None if the cluster does not answer."""
        found: dict[Key, m.Tenant] = {}
        with contextlib.suppress(Unavailable, Rejected):
            while self._desk.fleet.is_live(cluster, time.monotonic()):
                page = await self._bus.call(subjects.TENANTS, m.ListTenants(next(reversed(found), None)), cluster)
                found |= {each.key: each for each in page.pods}
                if not page.more:
                    return found
        return None

    async def _adopt(self, cluster: str, strays: dict[Key, m.Tenant], marks: dict[Key, int]) -> dict[Key, m.Tenant]:
        """Returns the strays that still run. `marks` has the revisions of deleted records, which the mirror lacks.

        Each write is over what was stored before the cluster was asked again, so it loses if the pod has moved on.
        """
        books = self._desk.books
        vacant = {
            key: (record, books.revision(key) or marks.get(key, 0))
            for key in strays
            if (record := books.workloads.get(key)) is None or record.stage in ("pending", "ended")
        }
        if not vacant or (tenants := await self._tenants(cluster)) is None:
            return strays
        strays, now = {key: tenants[key] for key in strays if key in tenants}, time.time()
        writes = [
            (workloads.found_in(record, strays[key], cluster, now), revision)
            for key, (record, revision) in vacant.items()
            if key in strays and not workloads.is_of(record, strays[key], cluster)
        ]
        for (workload, _), result in zip(writes, await books.write_all(writes), strict=True):
            if isinstance(result, Conflict) and workload.key not in books.workloads:
                entry = await books.store.get(record_key(kinds.POD.name, workload.key))
                marks[workload.key] = 0 if entry.value else entry.revision
        return strays
