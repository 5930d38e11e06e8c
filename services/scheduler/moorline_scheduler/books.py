"""Every scheduler's mirror of the stored workloads and definitions.

They share one bucket, so a scheduler always sees a definition before the pods that were submitted after it.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from moorline_common.errors import Unavailable
from moorline_common.store import Conflict, Entry, Store, key_of
from moorline_model import kinds
from moorline_model.bundles import Bundle
from moorline_model.claims import ClaimSpec
from moorline_model.codec import Json, convert
from moorline_model.kinds import Kind
from moorline_model.meta import Key, Object
from moorline_scheduler.marks import Marks
from moorline_scheduler.workloads import Definition, Stored, Workload

T = TypeVar("T", bound=Object)
BUCKET = "moorline-workloads"
DEFINED_KINDS = {kind.name: kind for kind in (kinds.CLAIM, kinds.TEMPLATE, kinds.CLASS, kinds.NAMESPACE)}
_CATCH_UP_SECONDS = 3


def record_key(kind: str, key: Key) -> str:
    return key_of(kind, *key)


class Books:
    def __init__(self, store: Store[Stored]) -> None:
        self.store, self.marks = store, Marks(store)
        self.workloads: dict[Key, Workload] = {}
        self.on_workload: Callable[[Key], None] = lambda _: None
        self.on_definition: Callable[[], None] = lambda: None
        self._entries: dict[str, Entry[Stored]] = {}
        self._revisions: dict[Key, int] = {}
        self._claim_users: dict[Key, set[Key]] = {}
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

    async def verify(self) -> None:
        """Raises Unavailable if the mirror has kept a revision that our writes found to be gone.

        The mirror's server may since have lost the lead, to one that numbers the records differently.
        """
        overtaken, self._overtaken = self._overtaken, {}
        for key, revision in overtaken.items():
            if revision and self.entry(key).revision == revision:
                await self.catch_up()
                if self.entry(key).revision == revision != (await self.store.get(key)).revision:
                    raise Unavailable(f"JetStream's replicas disagree about record {key}")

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
            for claim in set(before.named_claims):
                self._claim_users[claim].discard(before.key)
                if not self._claim_users[claim]:
                    del self._claim_users[claim]
        if isinstance(now, Workload):
            self.workloads[now.key], self._revisions[now.key] = now, entry.revision
            for claim in now.named_claims:
                self._claim_users.setdefault(claim, set()).add(now.key)
        match now or before:
            case Workload() as workload:
                self.on_workload(workload.key)
            case Definition():
                self._typed.pop(entry.key, None)
                self.on_definition()

    def users_of(self, claim: Key) -> list[Workload]:
        """The workloads that name the claim and may hold it in some cluster."""
        users = (self.workloads[key] for key in sorted(self._claim_users.get(claim, ())))
        return [user for user in users if user.stage in ("committing", "placed")]

    def bundle(self, workload: Workload) -> Bundle:
        namespace, entries = workload.key[0], workload.pod["spec"].get("resourceClaims", ())
        claims = self._defined(kinds.CLAIM, set(workload.named_claims))
        templates = self._defined(
            kinds.TEMPLATE, {(namespace, e.get("resourceClaimTemplateName", "")) for e in entries}
        )
        specs: list[ClaimSpec] = [claim.spec for claim in claims] + [template.spec.spec for template in templates]
        classes = self._defined(kinds.CLASS, {("", name) for spec in specs for name in spec.class_names})
        return Bundle(workload.pod, claims, templates, classes, self._body(kinds.NAMESPACE.name, ("", namespace)))

    def _body(self, kind: str, key: Key) -> Json | None:
        value = self.entry(record_key(kind, key)).value
        return value.body if isinstance(value, Definition) else None

    def _defined(self, kind: Kind[T], keys: set[Key]) -> tuple[T, ...]:
        found = []
        for key in sorted(keys):
            if (name := record_key(kind.name, key)) not in self._typed and (body := self._body(kind.name, key)):
                self._typed[name] = convert(body, kind.type)
            if name in self._typed:
                found.append(self._typed[name])
        return tuple(found)
