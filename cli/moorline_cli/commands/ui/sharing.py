"""Bounds what viewers cost the fleet: equal requests share one result, and different ones take turns."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from moorline_common.runtime.clock import Clock

T = TypeVar("T")
_FRESH_SECONDS = 1.5
_LONGEST_FRESH_SECONDS = 10.0
_FRESH_PER_SECOND_TAKEN = 3
"""A result that was costly to make is kept longer."""
_LONGEST_REST_SECONDS = 1.0


class Overloaded(Exception):
    """Too many are waiting for their turn."""


@dataclass
class _Entry(Generic[T]):
    result: asyncio.Future[T]
    good_until: float = float("inf")


class SharedResults(Generic[T]):
    """Makes the result for a key once, for all who ask meanwhile or soon after. A failure is not kept."""

    def __init__(self, clock: Clock, most: int) -> None:
        self._clock = clock
        self._most = most
        self._entries: dict[str, _Entry[T]] = {}

    async def get(self, key: str, make: Callable[[], Awaitable[T]]) -> T:
        now = self._clock.monotonic()
        self._entries = {name: entry for name, entry in self._entries.items() if now < entry.good_until}
        if key not in self._entries:
            if len(self._entries) >= self._most:
                del self._entries[min(self._entries, key=lambda name: self._entries[name].good_until)]
            self._entries[key] = self._start(make)
        return await asyncio.shield(self._entries[key].result)  # a viewer who leaves does not end it for the others

    def _start(self, make: Callable[[], Awaitable[T]]) -> _Entry[T]:
        async def timed() -> T:
            started = self._clock.monotonic()
            try:
                result = await make()
            except BaseException:
                entry.good_until = started
                raise
            now = self._clock.monotonic()
            fresh = max(_FRESH_SECONDS, _FRESH_PER_SECOND_TAKEN * (now - started))
            entry.good_until = now + min(fresh, _LONGEST_FRESH_SECONDS)
            return result

        entry = _Entry(asyncio.ensure_future(timed()))
        return entry


class Throttle:
    """Lets a few work at once. Each slot then rests for as long as it was used, up to a second."""

    def __init__(self, clock: Clock, *, at_once: int, most_waiting: int) -> None:
        self._clock = clock
        self._most_waiting = most_waiting
        self._waiting = 0
        self._slots: asyncio.Queue[float] = asyncio.Queue()
        """For each slot that is not in use, when its rest ends."""
        for _ in range(at_once):
            self._slots.put_nowait(clock.monotonic())

    @contextlib.asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Waits for a turn. Raises Overloaded."""
        if self._waiting >= self._most_waiting:
            raise Overloaded
        self._waiting += 1
        try:
            rests_until = await self._slots.get()
        finally:
            self._waiting -= 1
        started = max(rests_until, self._clock.monotonic())
        try:
            await self._clock.sleep(max(0, started - self._clock.monotonic()))
            yield
        finally:
            now = self._clock.monotonic()
            self._slots.put_nowait(now + min(now - started, _LONGEST_REST_SECONDS))
