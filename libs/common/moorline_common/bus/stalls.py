"""Tells when a request may have waited long on its way from the NATS server to this process.

The server answers pings in order with the messages that it sends. So after a pause of the process or of its link, the
requests that piled up arrive before the next answer does.
"""

import contextlib

import nats.errors
from nats.aio.client import Client

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import keeping_cancellation

_PING_SECONDS = 0.5
_STALL_SECONDS = 4.0
_AFTERMATH_SECONDS = 0.5
"""For the requests that were read together with the answer, and have yet to be handled."""


class StallDetector:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._clear_as_of = self._clock.monotonic()
        self._suspect_until = 0.0

    @property
    def stalled(self) -> bool:
        now = self._clock.monotonic()
        return now - self._clear_as_of > _STALL_SECONDS or now < self._suspect_until

    async def watch(self, client: Client) -> None:
        """Pings the server for as long as one connection lasts. Nothing can have piled up on a new one."""
        self._clear_as_of = self._clock.monotonic()
        while True:
            sent = self._clock.monotonic()
            with keeping_cancellation(), contextlib.suppress(nats.errors.Error):
                await client.flush()
                if self._clock.monotonic() - self._clear_as_of > _STALL_SECONDS:
                    self._suspect_until = self._clock.monotonic() + _AFTERMATH_SECONDS
                self._clear_as_of = sent
            await self._clock.sleep(_PING_SECONDS)
