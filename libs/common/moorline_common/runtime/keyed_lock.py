"""A lock for each key, which exists only while someone holds it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator, Hashable
from typing import Generic, TypeVar

from moorline_common.errors import Unavailable

K = TypeVar("K", bound=Hashable)


class KeyedLock(Generic[K]):
    """Waiters get a key's lock in the order in which they asked for it."""

    def __init__(self) -> None:
        self._waiters: dict[K, deque[asyncio.Future[None]] | None] = {}
        """Has each key that is locked."""

    def is_locked(self, key: K) -> bool:
        return key in self._waiters

    def try_acquire(self, key: K) -> bool:
        """Takes the lock if it is free, and returns whether it did. The caller must then call `release`."""
        if key in self._waiters:
            return False
        self._waiters[key] = None
        return True

    async def acquire(self, key: K, timeout: float | None = None) -> None:
        """Takes the lock. Raises Unavailable if it is not free within `timeout` seconds."""
        if not self.try_acquire(key):
            try:
                async with asyncio.timeout(timeout):
                    await self._wait(key)
            except TimeoutError:
                raise Unavailable("earlier work on it is still being written or undone") from None

    def release(self, key: K) -> None:
        waiters = self._waiters[key]
        while waiters:
            waiter = waiters.popleft()
            if not waiter.cancelled():
                waiter.set_result(None)
                return
        del self._waiters[key]

    @contextlib.asynccontextmanager
    async def hold(self, key: K, timeout: float | None = None) -> AsyncIterator[None]:
        """Acquires the lock for the block."""
        await self.acquire(key, timeout)
        try:
            yield
        finally:
            self.release(key)

    async def _wait(self, key: K) -> None:
        waiter = asyncio.get_running_loop().create_future()
        waiters = self._waiters[key] = self._waiters[key] or deque()
        waiters.append(waiter)
        try:
            await waiter
        except asyncio.CancelledError:
            if waiter.done() and not waiter.cancelled():  # the lock was handed over just before
                self.release(key)
            raise
