"""Finds the pods that run although the store has no record of that, so that none is hidden or placed again.

Each cluster is asked for its pods whenever the store has restarted, and again and again while it is retired. A pod that
the records do not have there is a stray. It takes over its name's record if that stands for no other pod. Otherwise it
is recorded as a copy, which is listed and deleted with that name, and takes the name once it is free.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterable

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.kv.store import Entry
from moorline_common.runtime.tasks import task_scope
from moorline_common.sites.continuity import HubState
from moorline_common.sites.registry import SiteRegistry
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Dependency, Stored, Workload
from moorline_scheduler.store.workloads import record_key

_PAUSE_SECONDS = 0.05
_RETIRED_SECONDS = 2.0
log = logging.getLogger(__name__)


class AdoptionController:
    def __init__(self, bus: Bus, desk: Desk, registry: SiteRegistry) -> None:
        self._bus, self._desk, self._registry = bus, desk, registry
        self._surveyed: dict[str, str] = {}
        """By cluster, the era in which its strays were last recorded."""
        self._surveying: set[str] = set()

    async def run(self) -> None:
        fleet = self._desk.fleet
        async with task_scope() as tasks:
            while True:
                self._surveyed = {name: era for name, era in self._surveyed.items() if name not in fleet.hub.retired}
                for cluster in fleet.joined(time.monotonic()):
                    if cluster not in self._surveying and self._surveyed.get(cluster) != fleet.hub.era:
                        self._surveying.add(cluster)
                        tasks.create_task(self._attend(cluster, fleet.hub))
                with contextlib.suppress(Unavailable):
                    await self._promote_copies()
                await asyncio.sleep(_PAUSE_SECONDS)

    async def _attend(self, cluster: str, hub: HubState) -> None:
        with contextlib.suppress(Unavailable, Rejected):
            await self._survey(cluster, hub)
            await self._registry.reported(cluster, "pods", hub.era)
            if cluster in hub.retired:
                await asyncio.sleep(_RETIRED_SECONDS)
            else:
                self._surveyed[cluster] = hub.era
        self._surveying.remove(cluster)

    async def _survey(self, cluster: str, hub: HubState) -> None:
        """Returns once all that the cluster has is recorded."""
        books = self._desk.books
        await books.catch_up()
        tenants, history = await self._tenants(cluster, with_history=cluster in hub.awaits("pods"))
        strays = set(tenants)
        while strays := {key for key in strays if not self._is_recorded(tenants[key], cluster)}:
            self._desk.set_strays(cluster, strays)
            await books.catch_up()
            records = {
                key: (await self._entry(key), await self._entry(lifecycle.copy_key(key, cluster))) for key in strays
            }
            # Each write is over what was stored before the cluster was asked again, so a pod that moved on wins.
            tenants, history = await self._tenants(cluster, with_history=cluster in hub.awaits("pods"))
            strays &= tenants.keys()
            await books.write_all([each for key in strays for each in _recording(tenants[key], cluster, *records[key])])
            await asyncio.sleep(_PAUSE_SECONDS)
        self._desk.set_strays(cluster, set())
        running = {tenant.workload for tenant in tenants.values()}
        forgotten_before = history.since if hub.unproven is None else 0
        while writes := list(self._endings(cluster, set(history.nonces), forgotten_before, running)):
            await books.write_all(writes)
            await books.catch_up()

    def _is_recorded(self, tenant: m.Tenant, cluster: str) -> bool:
        return any(lifecycle.stands_for(each, tenant.workload, cluster) for each in self._desk.books.named(tenant.key))

    async def _entry(self, key: Key) -> Entry[Stored]:
        """The mirror lacks the revisions of deleted records."""
        books, name = self._desk.books, record_key(kinds.POD.name, key)
        return books.entry(name) if key in books.workloads else await books.store.get(name)

    async def _tenants(self, cluster: str, *, with_history: bool) -> tuple[dict[Key, m.Tenant], m.RunHistory]:
        found: dict[Key, m.Tenant] = {}
        while True:
            request = m.ListTenants(next(reversed(found), None), with_history)
            page = await self._bus.call(subjects.TENANTS, request, cluster)
            found |= {each.key: each for each in page.pods}
            if not page.more:
                return found, page.history

    def _endings(
        self, cluster: str, nonces: set[str], forgotten_before: float, running: set[str]
    ) -> Iterable[tuple[Workload, int]]:
        """Ends the unplaced pods that have come and gone in the cluster since the store's snapshot, or may have."""
        books = self._desk.books
        for key, record in books.workloads.items() if nonces else ():
            if record.placement or record.id in running or (record.stage == "committing" and record.recovered):
                continue
            if lifecycle.nonce_of(record) in nonces:
                yield lifecycle.has_run(record, cluster), books.revision(key)
            elif record.submitted < forgotten_before:
                note = "or it never ran: the hub was restored from a snapshot that is older than the cluster's memory"
                yield lifecycle.has_run(record, cluster, note), books.revision(key)

    async def _promote_copies(self) -> None:
        """Gives a copy its name's record once that is free, and then removes the copy's own."""
        books = self._desk.books
        for name, key in [(name, key) for name, keys in books.copies.items() for key in keys]:
            entry = await self._entry(name)
            record, copy = entry.value, books.workloads.get(key)
            if copy is None or isinstance(record, Dependency):
                continue
            if lifecycle.stands_for(record, copy.id, copy.cluster or "") and not copy.deleting:
                await self._desk.write(key, None, books.revision(key))
            elif not copy.deleting and (promoted := lifecycle.under_own_name(copy, record)):
                await books.catch_up()  # a deletion marks the copies before it removes the name's record
                if books.workloads.get(key) is copy:
                    await self._desk.write(name, promoted, entry.revision)


def _recording(tenant: m.Tenant, cluster: str, own: Entry[Stored], spare: Entry[Stored]) -> list[tuple[Workload, int]]:
    """The write that records a stray: over its name's record if it can have that, and otherwise as a copy."""
    record, found = own.value, lifecycle.found_in(tenant, cluster)
    if isinstance(record, Dependency) or lifecycle.stands_for(record, tenant.workload, cluster):
        return []
    if named := lifecycle.under_own_name(found, record):
        return [(named, own.revision)]
    log.warning("cluster %s runs a pod %s/%s that is not the recorded one", cluster, *tenant.key)
    return [(found, spare.revision)]
