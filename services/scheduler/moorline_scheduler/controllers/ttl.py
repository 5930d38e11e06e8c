"""Removes the records of pods that ended long ago."""

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store import lifecycle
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
