"""A queue of keys that need work, as in client-go."""

import asyncio
import functools
from collections.abc import Hashable
from typing import Generic, TypeVar

from moorline_common.runtime.clock import Clock, Timer

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    """Holds each key once. A key that is added while a worker has it is handed out again after `done`."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._dirty: set[K] = set()
        self._processing: set[K] = set()
        self._timers: dict[K, Timer] = {}

    def add(self, key: K) -> None:
        """Queues the key now, in place of any delayed add."""
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._dirty and key not in self._processing:
            self._ready.put_nowait(key)
        self._dirty.add(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Queues the key after a delay, unless it is queued already."""
        if key in self._dirty:
            return
        if timer := self._timers.get(key):
            timer.cancel()
        self._timers[key] = self._clock.call_later(seconds, functools.partial(self.add, key))

    async def get(self) -> K:
        """Waits for a key. No other worker gets it until `done` is called."""
        key = await self._ready.get()
        self._dirty.remove(key)
        self._processing.add(key)
        return key

    def done(self, key: K) -> None:
        self._processing.remove(key)
        if key in self._dirty:
            self._ready.put_nowait(key)

    def cancel_timers(self) -> None:
        while self._timers:
            self._timers.popitem()[1].cancel()
