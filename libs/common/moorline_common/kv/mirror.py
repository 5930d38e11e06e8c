"""A bucket's records in memory, fed by a watch and by the replies to our own writes."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from moorline_common.errors import Conflict, Unavailable
from moorline_common.kv.store import Entry, KvStore
from moorline_common.kv.tombstones import TombstoneCompactor
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import run_until_first

T = TypeVar("T")
_CATCH_UP_SECONDS = 3
_CATCH_UP_TRIES = 10
_VERIFY_SECONDS = 1
_VERIFICATIONS_PER_CATCH_UP = 15


class KvMirror(Generic[T]):
    """Calls `on_change` with each new entry and the value that it replaces. Its methods can raise Unavailable."""

    def __init__(self, store: KvStore[T], clock: Clock, on_change: Callable[[Entry[T], T | None], None]) -> None:
        self.tombstones = TombstoneCompactor(store.purge_tombstone, clock)
        self.revision = 0
        """How far the watch has come."""
        self._store = store
        self._clock = clock
        self._on_change = on_change
        self._entries: dict[str, Entry[T]] = {}
        self._skips = 0
        self._overtaken: dict[str, int] = {}
        """Revisions that a write of ours has shown not to be their keys' latest."""
        self._advanced = asyncio.Event()

    async def run(self) -> None:
        """Follows the bucket. Raises Unavailable if the mirror is stalled or wrong, and must be dropped."""
        await run_until_first(self._watch(), self._check(), self.tombstones.run())

    def entry(self, key: str) -> Entry[T]:
        """Returns the mirror's entry. A deleted key has revision 0 here, and its true one only in `read`."""
        return self._entries.get(key) or Entry(key, None, 0)

    async def read(self, key: str) -> Entry[T]:
        """Reads a key past the mirror."""
        return await self._store.get(key)

    async def write(self, key: str, value: T | None, revision: int) -> int:
        """Writes a record, or deletes it for None. Returns its new revision. Raises Conflict."""
        try:
            if value is None:
                await self._store.delete(key, revision)
                self._overtaken[key] = revision
                return revision
            entry = await self._store.put(key, value, revision)
        except Conflict:
            self._overtaken[key] = revision
            raise
        self._take(entry)
        return entry.revision

    async def write_all(self, writes: Sequence[tuple[str, T | None, int]]) -> list[int | Conflict | Unavailable]:
        """Writes or deletes several records at once, each key once. Returns each one's new revision, or its failure."""
        puts = [(key, value, revision) for key, value, revision in writes if value is not None]
        results: dict[str, int | Conflict | Unavailable] = {}
        for (key, _, revision), result in zip(puts, await self._store.put_all(puts), strict=True):
            if isinstance(result, Conflict):
                self._overtaken[key] = revision
            elif not isinstance(result, Exception):
                self._take(result)
            results[key] = result if isinstance(result, Exception) else result.revision
        if deletions := {key: revision for key, value, revision in writes if value is None}:
            deleted = await asyncio.gather(*itertools.starmap(self._delete, deletions.items()))
            results |= zip(deletions, deleted, strict=True)
        return [results[key] for key, _, _ in writes]

    async def catch_up(self) -> None:
        """Waits until the mirror has everything that was stored before the call."""
        latest = await self._store.latest_revision()
        while self.revision < latest:
            self._advanced.clear()
            try:
                async with asyncio.timeout(_CATCH_UP_SECONDS):
                    await self._advanced.wait()
            except TimeoutError:
                raise Unavailable("JetStream is not delivering the records") from None

    async def catch_up_fully(self) -> None:
        """Catches up, also with a record that was replaced again before the watch came to it.

        The bucket keeps only each key's latest, so the watch skips such a record, and has to wait for its successor.
        """
        for _ in range(_CATCH_UP_TRIES):
            skips = self._skips
            await self.catch_up()
            if self._skips == skips:
                return
        raise Unavailable("the records change faster than this process follows them")

    async def verify(self) -> None:
        """Raises Unavailable if the mirror has kept a revision that our writes found to be gone.

        That happens if the bucket is restored from a backup while the server runs.
        """
        overtaken, self._overtaken = self._overtaken, {}
        for key, revision in overtaken.items():
            if revision and self.entry(key).revision == revision:
                await self.catch_up()
                if self.entry(key).revision == revision != (await self.read(key)).revision:
                    raise Unavailable(f"JetStream no longer agrees with the mirror about record {key}")

    async def _delete(self, key: str, revision: int) -> int | Conflict | Unavailable:
        try:
            return await self.write(key, None, revision)
        except (Conflict, Unavailable) as error:
            return error

    async def _check(self) -> None:
        while True:
            for _ in range(_VERIFICATIONS_PER_CATCH_UP):
                await self._clock.sleep(_VERIFY_SECONDS)
                await self.verify()
            await self.catch_up()

    async def _watch(self) -> None:
        await self._store.mend_end()
        after_tombstone = False
        async for entry in self._store.follow():
            self._take(entry)
            if entry.value is None and self._entries.get(entry.key) == entry:
                del self._entries[entry.key]  # from here on, `revision` keeps older entries out
            if after_tombstone:  # only now, because the bucket's last message must stay: `catch_up` waits for it
                self.tombstones.add(self.revision)
            if entry.revision != self.revision + 1:
                self._skips += 1
            self.revision = entry.revision
            after_tombstone = entry.value is None
            self._advanced.set()

    def _take(self, entry: Entry[T]) -> None:
        """Takes an entry from the watch or from our own write, whichever brings it first."""
        old = self._entries.get(entry.key)
        if entry.revision > (old.revision if old else self.revision):
            self._entries[entry.key] = entry
            self._on_change(entry, old.value if old else None)
