"""Removes the records of bare pods and of Jobs that ended long ago, and of what only a retired cluster has."""

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_model.applications.records import Applied
from moorline_model.nested import dig
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store import applied, lifecycle
from moorline_scheduler.store.workloads import WorkloadStore, Write, raise_first_failure

_LONGEST_PERIOD_SECONDS = 60
_AT_ONCE = 128


class TtlController:
    def __init__(self, store: WorkloadStore, ring: ShardRing, clock: Clock, keep_seconds: float) -> None:
        self._store = store
        self._ring = ring
        self._clock = clock
        self._keep_seconds = keep_seconds

    async def run(self) -> None:
        period = min(_LONGEST_PERIOD_SECONDS, self._keep_seconds / 2)
        await PeriodicController("the removal of ended pods", self._reconcile, self._clock, period=period).run()

    async def _reconcile(self) -> None:
        now = self._clock.time()
        writes = []
        for key, workload in self._store.workloads.items():
            aged = lifecycle.aged(workload, now, self._keep_seconds)
            if aged is not workload and self._ring.owns(workload):
                writes.append(Write(key, aged, self._store.revision(key)))
        results = []
        for start in range(0, len(writes), _AT_ONCE):
            results += await self._store.write_all(writes[start : start + _AT_ONCE])
        raise_first_failure(results)
        if self._ring.runs_applications():
            aged_objects = ((one, self._aged(record, now)) for one, record in self._store.catalog.records.items())
            changes = {one: new for one, new in aged_objects if new is not self._store.catalog.records[one]}
            await self._store.write_objects(changes, int(now * 1000))

    def _aged(self, record: Applied, now: float) -> Applied | None:
        """A Job with a TTL stays listed for as long as a bare pod does, so that its result can be read."""
        if record.is_gone:
            return None if now - record.generation / 1000 > self._keep_seconds else record
        ttl = dig(record.body, "spec", "ttlSecondsAfterFinished") if record.shares else None
        if not isinstance(ttl, int) or not all(share.ended_at for share in record.shares.values()):
            return record
        ended_at = max(share.ended_at for share in record.shares.values())
        return applied.deleted(record, int(now * 1000)) if now - ended_at > max(ttl, self._keep_seconds) else record
