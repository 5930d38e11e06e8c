"""The one source of time in the services. Every class that waits or reads the time is given a Clock.

Tests pass a subclass that runs on virtual time. It overrides `monotonic`, `time` and `call_later`; the rest follows.
"""

import asyncio
import time
from collections.abc import Callable
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


def format_time(seconds: float) -> str:
    """Returns a time as Kubernetes writes it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


class Clock:
    monotonic = staticmethod(time.monotonic)
    """Returns seconds that never go back, for deadlines and durations."""
    cpu_time = staticmethod(time.thread_time)
    """Returns the seconds of CPU that this thread has used."""

    def time(self) -> float:
        """Returns the seconds since 1970, for what is stored or sent."""
        return time.time()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(seconds, callback)

    def timestamp(self) -> str:
        return format_time(self.time())

    async def sleep(self, seconds: float) -> None:
        await self.wait_for(asyncio.Event(), seconds)

    async def wait_for(self, event: asyncio.Event, seconds: float | None) -> None:
        """Waits until the event is set or the time has passed, and clears the event. It must have no other waiter."""
        timer = None if seconds is None or event.is_set() else self.call_later(max(seconds, 0), event.set)
        try:
            await event.wait()
        finally:
            if timer:
                timer.cancel()
        event.clear()
