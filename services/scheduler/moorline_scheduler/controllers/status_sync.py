"""Follows up with the cluster that has, or may have, a pod: settles unknown commits, tracks changes, and deletes."""

import asyncio
import time

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.runtime.tasks import WorkQueue
from moorline_common.subjects import Call
from moorline_model.k8s.meta import Key
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload

_PER_MESSAGE = 64
_RETRY_SECONDS = 0.25


def _question(workload: Workload) -> Call[m.Attempts, m.Outcomes]:
    if workload.stage == "committing":
        return subjects.SETTLE
    return subjects.REMOVE if workload.deleting else subjects.INSPECT


class StatusSync:
    def __init__(self, bus: Bus, desk: Desk) -> None:
        self._bus, self._desk = bus, desk
        self._due: dict[str, set[Key]] = {}
        self._clusters = WorkQueue(self._attend, workers=32)

    async def run(self) -> None:
        await self._clusters.run()

    def add(self, cluster: str, key: Key) -> None:
        self._due.setdefault(cluster, set()).add(key)
        self._clusters.add(cluster)

    def changed(self, cluster: str, pod: Key) -> None:
        for workload in self._desk.books.named(pod):
            self.add(cluster, workload.key)

    def add_all(self, cluster: str | None = None) -> None:
        for key, workload in self._desk.books.workloads.items():
            if workload.cluster and workload.stage != "ended" and cluster in (None, workload.cluster):
                self.add(workload.cluster, key)

    async def _attend(self, cluster: str) -> float | None:
        desk = self._desk
        if not desk.fleet.is_live(cluster, time.monotonic()):
            return _RETRY_SECONDS
        again: set[Key] = set()
        asking: dict[Call[m.Attempts, m.Outcomes], list[tuple[Workload, int]]] = {}
        for key in self._due.pop(cluster, ()):
            workload = desk.books.workloads.get(key)
            if key in desk.busy:
                again.add(key)
            elif workload and workload.cluster == cluster and workload.stage != "ended" and desk.peers.owns(workload):
                asking.setdefault(_question(workload), []).append((workload, desk.books.revision(key)))
        for call, records in asking.items():
            for start in range(0, len(records), _PER_MESSAGE):
                again |= await self._ask(cluster, call, records[start : start + _PER_MESSAGE])
        self._due.setdefault(cluster, set()).update(again)
        await asyncio.sleep(_RETRY_SECONDS / 10)
        return _RETRY_SECONDS if again else None

    async def _ask(
        self, cluster: str, call: Call[m.Attempts, m.Outcomes], records: list[tuple[Workload, int]]
    ) -> set[Key]:
        """Returns the pods to ask about again. Each answer is written only over the record it is about."""

        async def note(workload: Workload, revision: int, outcome: m.Outcome) -> bool:
            new = lifecycle.after(workload, outcome)
            if new == workload:  # heartbeats say when a placed pod changes
                return not isinstance(outcome, m.Unknown)
            written = await self._desk.write(workload.key, new, revision) is not None
            return written and call is not subjects.SETTLE  # the next question tells the agent that it is recorded

        try:
            answers = await self._bus.call(
                call, m.Attempts(tuple(workload.attempt for workload, _ in records)), cluster
            )
        except (Unavailable, Rejected):
            return {workload.key for workload, _ in records}
        noted = await asyncio.gather(*(note(*r, outcome) for r, outcome in zip(records, answers.outcomes, strict=True)))
        return {workload.key for (workload, _), done in zip(records, noted, strict=True) if not done}
