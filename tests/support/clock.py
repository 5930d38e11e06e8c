"""Virtual time."""

import asyncio
import heapq
import itertools

from moorline_common.runtime.clock import Clock

_EPOCH = 1_800_000_000
_TURNS = 50
"""Of the event loop, which is enough for every task that a timer has woken to come to rest."""


class _Timer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class VirtualClock(Clock):
    """Time passes only in `advance`, which runs each timer at its own moment."""

    def __init__(self):
        self.now = 0.0
        self._timers = []
        self._numbers = itertools.count()

    def monotonic(self):
        return self.now

    def time(self):
        return _EPOCH + self.now

    def cpu_time(self):
        return 0.0

    def call_later(self, seconds, callback):
        timer = _Timer(callback)
        heapq.heappush(self._timers, (self.now + seconds, next(self._numbers), timer))
        return timer

    async def advance(self, seconds=0):
        end = self.now + seconds
        await _settle()
        while self._timers and self._timers[0][0] <= end:
            when, _, timer = heapq.heappop(self._timers)
            if timer.callback:
                self.now = max(self.now, when)
                timer.callback()
                await _settle()
        self.now = end


async def _settle():
    for _ in range(_TURNS):
        await asyncio.sleep(0)
