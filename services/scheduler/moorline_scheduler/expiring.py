"""Keeps the bucket from growing: removes the records of pods that ended long ago, and the marks of deleted keys."""

import asyncio
import time

from msgspec.structs import replace

from moorline_scheduler.desk import Desk

_LONGEST_PAUSE_SECONDS = 60
_MARK_SECONDS = 600
"""A mark tells other schedulers of a deletion. One that has not heard by then lost its link, and starts afresh."""


async def run(desk: Desk, keep_seconds: float) -> None:
    """A finished pod is deleted as a user would delete it, so it goes from its cluster too."""
    books = desk.books
    while True:
        await asyncio.sleep(min(_LONGEST_PAUSE_SECONDS, keep_seconds / 2))
        now = time.time()
        for key in [key for key, each in books.workloads.items() if each.is_over and desk.peers.owns(each)]:
            if (workload := books.workloads.get(key)) is None or not workload.is_over or key in desk.busy:
                continue
            if workload.over_since is None:
                await desk.write(key, replace(workload, over_since=now), books.revision(key))
            elif now - workload.over_since > keep_seconds:
                last = None if workload.stage == "ended" else replace(workload, deleting=True)
                await desk.write(key, last, books.revision(key))
        await books.purge_marks(time.monotonic() - _MARK_SECONDS)
