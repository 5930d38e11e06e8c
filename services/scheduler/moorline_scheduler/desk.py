"""What the scheduler's activities share, and the one place that says what each workload needs next."""

import asyncio
import time
from collections.abc import Callable, Sequence

from moorline_common.errors import Unavailable
from moorline_common.store import Conflict
from moorline_model.codec import convert
from moorline_model.meta import Key
from moorline_model.pods import Pod
from moorline_model.shortages import Invalid, NoFit, blocked
from moorline_placement.asks import shape_of
from moorline_scheduler.books import Books
from moorline_scheduler.fleet import Fleet
from moorline_scheduler.objections import Objections
from moorline_scheduler.peers import Peers
from moorline_scheduler.waiting import Waiter, Waiting
from moorline_scheduler.workloads import Workload


class Desk:
    def __init__(self, books: Books, fleet: Fleet, peers: Peers) -> None:
        self.books, self.fleet, self.peers = books, fleet, peers
        self.work_waits = asyncio.Event()
        self.waiting, self.objections = Waiting(self.work_waits.set), Objections()
        self.follow_up: Callable[[str, Key], None] = lambda _cluster, _key: None
        self.busy: set[Key] = set()
        """Workloads that an activity is working on. They are routed again when it lets go."""
        self.stuck: dict[Key, tuple[tuple[int, float], str]] = {}
        """Our pending pods that fitted nowhere when last tried, each with its place in the queue and its shape."""
        self.stuck_changed = asyncio.Event()
        self._strays: dict[str, set[Key]] = {}

    def set_strays(self, cluster: str, keys: set[Key]) -> None:
        """The names under which the cluster runs pods that have no record yet. Nothing is placed under them."""
        before = self._strays.pop(cluster, set())
        if keys:
            self._strays[cluster] = keys
        for key in before ^ keys:
            self.route(key)

    def _is_ours_to_place(self, workload: Workload) -> bool:
        contested = self._strays and any(workload.key in keys for keys in self._strays.values())
        return workload.stage == "pending" and self.peers.owns(workload) and not contested

    def route(self, key: Key) -> None:
        if key in self.busy:
            return
        workload, revision, now = self.books.workloads.get(key), self.books.revision(key), time.monotonic()
        if workload is None or not self._is_ours_to_place(workload):
            self.waiting.forget(key, now)
            if self.stuck.pop(key, None):
                self.stuck_changed.set()
            if workload and workload.cluster and (workload.stage == "committing" or workload.deleting):
                self.follow_up(workload.cluster, key)
        elif self.waiting.revision(key) != revision:
            self.enqueue(key)

    def enqueue(self, key: Key) -> None:
        """Queues a pending pod afresh, even if it is parked."""
        workload, now = self.books.workloads.get(key), time.monotonic()
        if workload and key not in self.busy and self._is_ours_to_place(workload):
            pod = convert(workload.pod, Pod)
            shape = shape_of(pod, self.objections.standing(workload.id, now))
            self.waiting.add(Waiter(-pod.spec.priority, workload.submitted, key, self.books.revision(key), shape, now))

    def park(self, waiter: Waiter, verdict: NoFit | Invalid) -> None:
        self.waiting.park(waiter, verdict, time.monotonic())
        if isinstance(verdict, Invalid):
            self.stuck.pop(waiter.key, None)
        elif self.stuck.get(waiter.key) != (entry := ((waiter.urgency, waiter.submitted), waiter.shape)):
            self.stuck[waiter.key] = entry
            self.stuck_changed.set()

    def barred(self, workload: Workload) -> dict[str, NoFit]:
        """The clusters that are not to be asked about the pod, and why."""
        objections = self.objections.standing(workload.id, time.monotonic())
        barred = {name: blocked("cluster-refused", text) for name, text in objections.items()}
        for claim in workload.named_claims:
            for home in {user.cluster for user in self.books.users_of(claim)}:
                barred |= {name: blocked("cluster-excluded", name) for name in self.fleet.known() if name != home}
        return barred

    def let_go(self, keys: list[Key]) -> None:
        for key in keys:
            self.busy.remove(key)
            self.route(key)

    async def write(self, key: Key, workload: Workload | None, revision: int) -> int | None:
        """The new revision, or None if the write failed or may have. The mirror will show which."""
        try:
            return await self.books.write(key, workload, revision)
        except Conflict:
            await asyncio.sleep(0.01)
        except Unavailable:
            await asyncio.sleep(0.5)
        return None

    async def write_all(self, writes: Sequence[tuple[Workload, int]]) -> list[int | None]:
        results = await self.books.write_all(writes)
        if failures := [each for each in results if isinstance(each, Exception)]:
            await asyncio.sleep(0.01 if all(isinstance(each, Conflict) for each in failures) else 0.5)
        return [None if isinstance(each, Exception) else each for each in results]
