"""The hub's bare pods and applied objects: a mirror to read, and the only code that writes them.

They share one bucket, so a scheduler always sees an object before the pods that were submitted after it.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, Unavailable
from moorline_common.kv.mirror import KvMirror
from moorline_common.kv.store import Entry, KvStore, key_of
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_model import kinds
from moorline_model.applications.objects import WORKLOAD_KINDS, Reference
from moorline_model.applications.records import Applied
from moorline_model.k8s.meta import Key
from moorline_model.network.segments import FixedUse
from moorline_scheduler.store import applied
from moorline_scheduler.store.catalog import Catalog
from moorline_scheduler.store.dependencies import DEPENDENCY_KINDS, Dependencies
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.transition_log import log_transition

S = TypeVar("S", bound=Hashable)
BUCKET = "moorline-workloads"
_TRIES = 10


class Versioned(NamedTuple):
    """A record as it was read. A write over it fails if the record has changed since."""

    value: Stored | None
    revision: int


class Write(NamedTuple):
    key: Key
    workload: Workload | None
    """None removes the record."""
    revision: int
    """Of the record that the transition was made from."""


class WorkloadStore:
    """Its coroutines can raise Unavailable."""

    def __init__(
        self, bucket: KvStore[Stored], clock: Clock, on_objects_written: Callable[[], None] = lambda: None
    ) -> None:
        self.dependencies = Dependencies()
        self.catalog = Catalog()
        self._object_revisions: dict[Reference, int] = {}
        self._on_objects_written = on_objects_written
        self._mirror = KvMirror(bucket, clock, self._on_entry)
        self._workloads: dict[Key, Workload] = {}
        self._revisions: dict[Key, int] = {}
        self._copies: dict[Key, set[Key]] = {}
        self._holders: dict[Hashable, set[Key]] = {}
        """From a claim, or a fixed address or MAC, to the workloads that may hold it in some cluster."""
        self._workload_listeners: list[Callable[[Key], None]] = []
        self._opening_listeners: list[Callable[[bool], None]] = []

    @staticmethod
    async def open(
        bus: Bus, clock: Clock, replicas: int, on_objects_written: Callable[[], None] = lambda: None
    ) -> "WorkloadStore":
        return WorkloadStore(await KvStore.open(bus, BUCKET, Stored, replicas), clock, on_objects_written)

    async def run(self) -> None:
        await self._mirror.run()

    def on_workload(self, listener: Callable[[Key], None]) -> None:
        """Has the listener called with the key of each workload now, and of each that changes from now on."""
        self._workload_listeners.append(listener)
        for key in self._workloads:
            listener(key)

    def on_opening(self, listener: Callable[[bool], None]) -> None:
        """Has the listener called when an object changes or moves, or a claim, fixed address or MAC is freed.

        It is told whether that object is a workload.
        """
        self._opening_listeners.append(listener)

    # Reading

    @property
    def workloads(self) -> Mapping[Key, Workload]:
        return self._workloads

    @property
    def copies(self) -> Mapping[Key, set[Key]]:
        """From a pod's name to the keys of its copies' records."""
        return self._copies

    @property
    def latest_revision(self) -> int:
        return self._mirror.revision

    @property
    def tombstone_count(self) -> int:
        return len(self._mirror.tombstones)

    def revision(self, key: Key) -> int:
        return self._revisions.get(key, 0)

    def named(self, pod: Key) -> list[Workload]:
        """Returns the records of the pods of this name, copies last."""
        keys = (pod, *sorted(self._copies.get(pod, ())))
        return [self._workloads[key] for key in keys if key in self._workloads]

    def users_of(self, claim: Key) -> list[Workload]:
        """Returns the workloads that name the claim and may hold it in some cluster."""
        return [self._workloads[key] for key in sorted(self._holders.get(claim, ()))]

    def clusters_holding(self, use: FixedUse) -> list[str]:
        """Returns the clusters of the bare pods that may hold the address or MAC on the same segment."""
        holders = (self._workloads[key] for key in self._holders.get(use.value, ()))
        return [holder.cluster or "" for holder in holders if any(map(use.clashes, holder.fixed_held))]

    async def read(self, key: Key) -> tuple[Workload | None, int]:
        """Returns a workload and its revision, also for a deleted one, whose revision the mirror lacks."""
        if key in self._workloads:
            return self._workloads[key], self._revisions[key]
        entry = await self._mirror.read(_record_key(key))
        return entry.value if isinstance(entry.value, Workload) else None, entry.revision

    async def catch_up(self) -> None:
        """Waits until the mirror has everything that was stored before the call."""
        await self._mirror.catch_up()

    async def catch_up_fully(self) -> None:
        """Catches up, also with records that are being replaced meanwhile."""
        await self._mirror.catch_up_fully()

    # Writing

    async def write_all(self, writes: Sequence[Write]) -> list[int | Conflict | Unavailable]:
        """Stores transitions that are valid only for the revisions they name. Returns new revisions, or failures."""
        before = [self._workloads.get(write.key) for write in writes]
        records = [(_record_key(write.key), write.workload, write.revision) for write in writes]
        results = await self._mirror.write_all(records)
        for write, old, result in zip(writes, before, results, strict=True):
            if isinstance(result, int):
                log_transition(old, write.workload)
        return results

    async def write_objects(self, changes: Mapping[Reference, Applied | None], now: int) -> None:
        """Stores records that were made from those that the catalog has now. Raises the first failure."""
        before = {reference: self.catalog.records[reference] for reference in changes}
        after = {reference: new and applied.stamped(before[reference], new, now) for reference, new in changes.items()}
        writes = [(key_of(one.kind, *one.key), new, self._object_revisions[one]) for one, new in after.items()]
        results = await self._mirror.write_all(writes)
        for reference, result in zip(after, results, strict=True):
            if isinstance(result, int):
                log_transition(before[reference], after[reference])
                self._on_objects_written()
        raise_first_failure(results)

    async def update(
        self, kind: str, key: Key, transition: Callable[[Versioned], Stored | None]
    ) -> tuple[Stored | None, Stored | None]:
        """Applies a transition to the latest record, again after each conflict. Returns the record before and after."""
        name = key_of(kind, *key)

        async def attempt(is_retry: bool) -> tuple[Stored | None, Stored | None]:
            entry = await self._mirror.read(name) if is_retry else self._mirror.entry(name)
            new = transition(Versioned(entry.value, entry.revision))
            if new is None and entry.value is None and not is_retry:
                return await attempt(True)  # no write would show that the mirror is wrong
            if new != entry.value:
                await self._mirror.write(name, new, entry.revision)
                log_transition(entry.value, new)
                if isinstance(new or entry.value, Applied):
                    self._on_objects_written()
            return entry.value, new

        return await retry_on_conflict(attempt, tries=_TRIES, contended=f"{kind} {key[1]} keeps changing")

    def _on_entry(self, entry: Entry[Stored], before: Stored | None) -> None:
        now = entry.value
        if isinstance(before, Workload):
            self._forget(before)
        if isinstance(now, Workload):
            self._remember(now, entry.revision)
        match now or before:
            case Workload() as workload:
                self.catalog.put_pod(workload.key, now if isinstance(now, Workload) else None)
                if isinstance(before, Workload) and not all(map(self._holders.__contains__, _held_by(before))):
                    self._announce_opening(is_workload=False)
                for listener in self._workload_listeners:
                    listener(workload.key)
            case Applied() as record:
                self._on_object(record.reference, now if isinstance(now, Applied) else None, entry.revision)

    def _on_object(self, reference: Reference, record: Applied | None, revision: int) -> None:
        old = self.catalog.present(reference)
        self._object_revisions[reference] = revision
        if record is None:
            del self._object_revisions[reference]
        self.catalog.put(reference, record)
        new = self.catalog.present(reference)
        is_changed = (old and old.body) != (new and new.body)
        if is_changed and reference.kind in DEPENDENCY_KINDS and (either := new or old):
            self.dependencies.change(either.body, exists=new is not None)
        if is_changed or not (old and new) or old.targets.keys() != new.targets.keys():
            self._announce_opening(is_workload=reference.kind in WORKLOAD_KINDS)

    def _announce_opening(self, *, is_workload: bool) -> None:
        for listener in self._opening_listeners:
            listener(is_workload)

    def _remember(self, workload: Workload, revision: int) -> None:
        key = workload.key
        self._workloads[key] = workload
        self._revisions[key] = revision
        for held in _held_by(workload):
            self._holders.setdefault(held, set()).add(key)
        if workload.is_copy:
            self._copies.setdefault(workload.pod_key, set()).add(key)

    def _forget(self, workload: Workload) -> None:
        key = workload.key
        del self._workloads[key]
        del self._revisions[key]
        for held in _held_by(workload):
            _unindex(self._holders, held, key)
        if workload.is_copy:
            _unindex(self._copies, workload.pod_key, key)


def raise_first_failure(results: Sequence[int | Conflict | Unavailable]) -> None:
    for result in results:
        if not isinstance(result, int):
            raise result


def _record_key(workload: Key) -> str:
    return key_of(kinds.POD.name, *workload)


def _held_by(workload: Workload) -> set[Hashable]:
    if not workload.is_dispatched:
        return set()
    return {*workload.named_claims, *(use.value for use in workload.fixed_held)}


def _unindex(index: dict[S, set[Key]], subject: S, key: Key) -> None:
    index[subject].remove(key)
    if not index[subject]:
        del index[subject]
