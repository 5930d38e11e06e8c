"""Purges the marks that deleted keys leave in the bucket.

Every scheduler tries every mark, so none depends on a peer. Their rounds are at random times: the later only looks.
"""

import asyncio
import logging
import random
import time
from array import array
from collections import deque

from moorline_common.errors import Unavailable
from moorline_common.kv.store import KvStore
from moorline_scheduler import metrics
from moorline_scheduler.store.lifecycle import Stored

KEEP_SECONDS = 600.0
"""A mark tells other schedulers of a deletion. One that has not heard by then lost its link, and starts afresh."""
_ROUNDS = 120
"""In each `KEEP_SECONDS`, on average."""
_AT_ONCE = 32
"""A purge takes two round trips. Singly, over a slow link, they would fall behind the deletions."""
log = logging.getLogger(__name__)


class TombstoneCompactor:
    def __init__(self, store: KvStore[Stored]) -> None:
        self._store = store
        self._revisions = array("Q")
        self._rounds: deque[tuple[float, int]] = deque()
        """When each round was, and the newest revision that it knew."""

    def __len__(self) -> int:
        return len(self._revisions)

    def add(self, revision: int) -> None:
        """In rising order."""
        self._revisions.append(revision)

    async def run(self) -> None:
        while True:
            metrics.MARKS.set(len(self))
            await asyncio.sleep(random.uniform(0.5, 1.5) * KEEP_SECONDS / _ROUNDS)
            now, due = time.monotonic(), 0
            self._rounds.append((now, self._revisions[-1] if self._revisions else 0))
            while self._rounds[0][0] < now - KEEP_SECONDS:
                due = self._rounds.popleft()[1]
            try:
                await self._purge_through(due)
            except Unavailable as error:
                log.warning("cannot purge the marks of deleted records: %s", error)

    async def _purge_through(self, last: int) -> None:
        while batch := [each for each in self._revisions[:_AT_ONCE] if each <= last]:
            for failure in await asyncio.gather(*map(self._store.purge_mark, batch), return_exceptions=True):
                if failure:
                    raise failure
            del self._revisions[: len(batch)]
