"""Placements are decided in turns, so that each counts the room that the last has taken.

A placement may give up its turn while it waits for answers. Otherwise a large fleet could place no more workloads in a
second than round trips to its sites fit into one, and one slow site would hold up all of them.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from typing import TypeVar

T = TypeVar("T")


class Turns:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._holder: asyncio.Task[object] | None = None
        self._gifts: Counter[str] = Counter()
        """How often each cluster has been given more replicas."""

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        await self._take()
        try:
            yield
        finally:
            self._give_up()

    def note_given(self, cluster: str) -> None:
        self._gifts[cluster] += 1

    async def ask_aside(self, clusters: Collection[str], ask: Callable[[], Awaitable[T]]) -> T:
        """Lets others have turns while the clusters are asked. If one of those is given replicas, it asks again."""
        before = [self._gifts[cluster] for cluster in clusters]
        self._give_up()
        answers = await ask()
        await self._take()
        return answers if before == [self._gifts[cluster] for cluster in clusters] else await ask()

    async def _take(self) -> None:
        await self._lock.acquire()
        self._holder = asyncio.current_task()

    def _give_up(self) -> None:
        if self._holder is asyncio.current_task():
            self._holder = None
            self._lock.release()
