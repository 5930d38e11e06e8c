"""Purges the tombstones that deleted keys leave in a bucket.

Every process that mirrors the bucket tries every tombstone, so none depends on a peer. They do so at random times, and
whoever comes later only finds it gone.
"""

import asyncio
import random
from array import array
from collections import deque
from collections.abc import Awaitable, Callable

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue

KEEP_SECONDS = 600.0
"""A tombstone tells other mirrors of a deletion. One that has not heard by then lost its link, and starts afresh."""
_PASSES = 120
"""In each `keep_seconds`, on average."""
_AT_ONCE = 32
"""A purge takes two round trips. Singly, over a slow link, they would fall behind the deletions."""


class TombstoneCompactor:
    def __init__(self, purge: Callable[[int], Awaitable[None]], clock: Clock) -> None:
        self._purge = purge
        self._clock = clock
        self._revisions = array("Q")
        self._passes: deque[tuple[float, int]] = deque()
        """When each pass was, and the newest revision that it knew."""
        self._due = 0
        """The newest revision that is old enough to go."""

    def __len__(self) -> int:
        return len(self._revisions)

    def add(self, revision: int) -> None:
        """Notes a tombstone. Revisions must come in rising order."""
        self._revisions.append(revision)

    async def run(self) -> None:
        await PeriodicController("the purge of deleted records", self._compact, self._clock, period=None).run()

    async def _compact(self) -> Requeue:
        now = self._clock.monotonic()
        self._passes.append((now, self._revisions[-1] if self._revisions else 0))
        while self._passes[0][0] < now - KEEP_SECONDS:
            self._due = self._passes.popleft()[1]
        while batch := [revision for revision in self._revisions[:_AT_ONCE] if revision <= self._due]:
            for failure in await asyncio.gather(*map(self._purge, batch), return_exceptions=True):
                if failure:
                    raise failure
            del self._revisions[: len(batch)]
        return Requeue(random.uniform(0.5, 1.5) * KEEP_SECONDS / _PASSES)
