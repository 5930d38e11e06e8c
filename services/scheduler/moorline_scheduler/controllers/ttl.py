"""Removes the records of pods that ended long ago."""

import asyncio
import time

from msgspec.structs import replace

from moorline_common.bus.batching import batches
from moorline_model.k8s.meta import Key
from moorline_scheduler.dispatch.desk import Desk

_LONGEST_PAUSE_SECONDS = 60
_AT_ONCE = 128


async def run(desk: Desk, keep_seconds: float) -> None:
    while True:
        await asyncio.sleep(min(_LONGEST_PAUSE_SECONDS, keep_seconds / 2))
        now = time.time()
        due = [
            key
            for key, each in desk.books.workloads.items()
            if each.is_over and (each.over_since is None or now - each.over_since > keep_seconds)
            if desk.peers.owns(each)
        ]
        for keys in batches(due, _AT_ONCE):
            await asyncio.gather(*(_advance(desk, key, now, keep_seconds) for key in keys))


async def _advance(desk: Desk, key: Key, now: float, keep_seconds: float) -> None:
    """A finished pod is deleted as a user would delete it, so it goes from its cluster too."""
    books = desk.books
    if (workload := books.workloads.get(key)) is None or not workload.is_over or key in desk.busy:
        return
    if workload.over_since is None:
        await desk.write(key, replace(workload, over_since=time.time()), books.revision(key))
    elif now - workload.over_since > keep_seconds:
        last = None if workload.stage == "ended" else replace(workload, deleting=True)
        await desk.write(key, last, books.revision(key))
