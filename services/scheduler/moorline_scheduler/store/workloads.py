"""Every scheduler's mirror of the stored workloads and definitions.

They share one bucket, so a scheduler always sees a definition before the pods that were submitted after it.
"""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from moorline_common import messages as m
from moorline_common.errors import Unavailable
from moorline_common.kv.store import Conflict, Entry, KvStore, key_of
from moorline_model import kinds
from moorline_model.api.bundles import PodBundle
from moorline_model.codec import Json, convert
from moorline_model.k8s.claims import ClaimSpec
from moorline_model.k8s.meta import Key, Object
from moorline_model.kinds import Kind
from moorline_model.network.segments import FixedUse
from moorline_scheduler.store.lifecycle import Dependency, Stored, Workload
from moorline_scheduler.store.mentions import SubmittedMentions
from moorline_scheduler.store.tombstones import TombstoneCompactor

T = TypeVar("T", bound=Object)
BUCKET = "moorline-workloads"
DEFINED_KINDS = {kind.name: kind for kind in (kinds.CLAIM, kinds.TEMPLATE, kinds.CLASS, kinds.NAMESPACE)}
_CATCH_UP_SECONDS = 3
_CATCH_UP_TRIES = 10


def record_key(kind: str, key: Key) -> str:
    return key_of(kind, *key)


def _held(workload: Workload) -> set[Hashable]:
    return {*workload.named_claims, *(use.value for use in workload.fixed_held)} if workload.is_out else set()


def _typed(body: Json) -> Object:
    value: Object = convert(body, DEFINED_KINDS[body["kind"]].type)
    return value


class WorkloadStore:
    def __init__(self, store: KvStore[Stored]) -> None:
        self.store, self.marks = store, TombstoneCompactor(store)
        self.workloads: dict[Key, Workload] = {}
        self.on_workload: Callable[[Key], None] = lambda _: None
        self.on_definition: Callable[[], None] = lambda: None
        self._entries: dict[str, Entry[Stored]] = {}
        self._revisions: dict[Key, int] = {}
        self.on_freed: Callable[[], None] = lambda: None
        self.copies: dict[Key, set[Key]] = {}
        """From a pod's name to the records of its second copies."""
        self._holders: dict[Hashable, set[Key]] = {}
        """From a claim, or a fixed address or MAC, to the workloads that may hold it in some cluster."""
        self.mentions = SubmittedMentions()
        self._skips = 0
        self._typed: dict[str, Any] = {}
        self._overtaken: dict[str, int] = {}
        """Revisions that a write of ours has shown not to be their keys' latest."""
        self._followed = 0
        self._advanced = asyncio.Event()

    async def run(self) -> None:
        await self.store.mend_end()
        after_mark = False
        async for entry in self.store.follow():
            self.note(entry)
            if entry.value is None and self._entries.get(entry.key) == entry:
                del self._entries[entry.key]  # from here on, `_followed` keeps older entries out
            if after_mark:  # only now, because the bucket's last message must stay: `catch_up` waits for it
                self.marks.add(self._followed)
            self._skips += entry.revision != self._followed + 1
            self._followed, after_mark = entry.revision, entry.value is None
            self._advanced.set()

    async def catch_up(self) -> None:
        """Waits until the mirror has everything that was stored before the call."""
        latest = await self.store.latest_revision()
        while self._followed < latest:
            self._advanced.clear()
            try:
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    await self._advanced.wait()
            except TimeoutError:
                raise Unavailable("JetStream is not delivering the workload records") from None

    async def catch_up_fully(self) -> None:
        """As `catch_up`, also for a record that was replaced again before the mirror came to it.

        The bucket keeps only each key's latest, so the mirror skips such a record, and has to wait for its successor.
        """
        for _ in range(_CATCH_UP_TRIES):
            skips = self._skips
            await self.catch_up()
            if self._skips == skips:
                return
        raise Unavailable("the workload records change faster than this scheduler follows them")

    def stamp(self) -> m.Stamp:
        return m.Stamp(self._followed, time.time())

    async def verify(self) -> None:
        """Raises Unavailable if the mirror has kept a revision that our writes found to be gone.

        That happens if the bucket is restored from a backup while the server runs.
        """
        overtaken, self._overtaken = self._overtaken, {}
        for key, revision in overtaken.items():
            if revision and self.entry(key).revision == revision:
                await self.catch_up()
                if self.entry(key).revision == revision != (await self.store.get(key)).revision:
                    raise Unavailable(f"JetStream no longer agrees with the mirror about record {key}")

    def entry(self, key: str) -> Entry[Stored]:
        return self._entries.get(key) or Entry(key, None, 0)

    def revision(self, key: Key) -> int:
        return self._revisions.get(key, 0)

    async def write(self, key: Key, workload: Workload | None, revision: int) -> int:
        """Raises Conflict or Unavailable. None removes the record."""
        name = record_key(kinds.POD.name, key)
        try:
            if workload is None:
                await self.store.delete(name, revision)
                self._overtaken[name] = revision
                return revision
            entry = await self.store.put(name, workload, revision)
        except Conflict:
            self._overtaken[name] = revision
            raise
        self.note(entry)
        return entry.revision

    async def write_all(self, writes: Sequence[tuple[Workload, int]]) -> list[int | Conflict | Unavailable]:
        """Gives each write's new revision, or its failure."""
        records = [(record_key(kinds.POD.name, workload.key), workload, revision) for workload, revision in writes]
        results = await self.store.put_all(records)
        for (name, _, revision), result in zip(records, results, strict=True):
            if isinstance(result, Conflict):
                self._overtaken[name] = revision
            elif not isinstance(result, Exception):
                self.note(result)
        return [result if isinstance(result, Exception) else result.revision for result in results]

    def note(self, entry: Entry[Stored]) -> None:
        """Takes an entry from the watch or from our own write, whichever brings it first."""
        old = self._entries.get(entry.key)
        if entry.revision <= (old.revision if old else self._followed):
            return
        self._entries[entry.key] = entry
        before, now = old and old.value, entry.value
        if isinstance(before, Workload):
            del self.workloads[before.key], self._revisions[before.key]
            self._index(before, present=False)
        if isinstance(now, Workload):
            self.workloads[now.key], self._revisions[now.key] = now, entry.revision
            self._index(now, present=True)
        if isinstance(before, Workload) and not all(map(self._holders.__contains__, _held(before))):
            self.on_freed()
        match now or before:
            case Workload() as workload:
                self.on_workload(workload.key)
            case Dependency():
                self._typed.pop(entry.key, None)
                self.mentions.define(entry.key, _typed(now.body) if isinstance(now, Dependency) else None)
                self.on_definition()

    def _index(self, workload: Workload, *, present: bool) -> None:
        places: list[tuple[dict[Any, set[Key]], Hashable]] = [(self._holders, each) for each in _held(workload)]
        if workload.is_copy:
            places.append((self.copies, workload.pod_key))
        for index, subject in places:
            if present:
                index.setdefault(subject, set()).add(workload.key)
            else:
                index[subject].remove(workload.key)
                if not index[subject]:
                    del index[subject]

    def users_of(self, claim: Key) -> list[Workload]:
        """The workloads that name the claim and may hold it in some cluster."""
        return [self.workloads[key] for key in sorted(self._holders.get(claim, ()))]

    def holders_of(self, use: FixedUse) -> list[Workload]:
        """The workloads that may hold the address or MAC on the same segment, in some cluster."""
        holders = (self.workloads[key] for key in self._holders.get(use.value, ()))
        return [each for each in holders if any(map(use.clashes, each.fixed_held))]

    def named(self, pod: Key) -> list[Workload]:
        """The records of the pods of this name, copies last."""
        return [self.workloads[key] for key in (pod, *sorted(self.copies.get(pod, ()))) if key in self.workloads]

    def bundle(self, workload: Workload) -> PodBundle:
        namespace, entries = workload.key[0], workload.pod["spec"].get("resourceClaims", ())
        claims = self._defined(kinds.CLAIM, set(workload.named_claims))
        templates = self._defined(
            kinds.TEMPLATE, {(namespace, e.get("resourceClaimTemplateName", "")) for e in entries}
        )
        specs: list[ClaimSpec] = [claim.spec for claim in claims] + [template.spec.spec for template in templates]
        classes = self._defined(kinds.CLASS, {("", name) for spec in specs for name in spec.class_names})
        complete = len(claims) + len(templates) >= len(entries)
        mentions = self.mentions.bearing_on(namespace, (*claims, *templates, *classes), complete=complete)
        home = self._body(kinds.NAMESPACE.name, ("", namespace))
        return PodBundle(workload.pod, claims, templates, classes, home, mentions)

    def _body(self, kind: str, key: Key) -> Json | None:
        value = self.entry(record_key(kind, key)).value
        return value.body if isinstance(value, Dependency) else None

    def _defined(self, kind: Kind[T], keys: set[Key]) -> tuple[T, ...]:
        found = []
        for key in sorted(keys):
            if (name := record_key(kind.name, key)) not in self._typed and (body := self._body(kind.name, key)):
                self._typed[name] = convert(body, kind.type)
            if name in self._typed:
                found.append(self._typed[name])
        return tuple(found)
