"""Tells when a request may have waited long on its way from the NATS server to this process.

The server answers pings in order with the messages that it sends. So after a pause of the process or of its link, the
requests that piled up arrive before the next answer does.
"""

import asyncio
import contextlib
import time

import nats.errors
from nats.aio.client import Client

from moorline_common.runtime.tasks import keeping_cancellation

_PING_SECONDS = 0.5
_STALL_SECONDS = 4.0
_AFTERMATH_SECONDS = 0.5
"""For the requests that were read together with the answer, and have yet to be handled."""


class StallDetector:
    def __init__(self) -> None:
        self._clear_as_of = time.monotonic()
        self._suspect_until = 0.0

    @property
    def stalled(self) -> bool:
        now = time.monotonic()
        return now - self._clear_as_of > _STALL_SECONDS or now < self._suspect_until

    async def watch(self, client: Client) -> None:
        """Runs for one connection. Nothing can have piled up on a new one."""
        self._clear_as_of = time.monotonic()
        while True:
            sent = time.monotonic()
            with keeping_cancellation(), contextlib.suppress(nats.errors.Error):
                await client.flush()
                if time.monotonic() - self._clear_as_of > _STALL_SECONDS:
                    self._suspect_until = time.monotonic() + _AFTERMATH_SECONDS
                self._clear_as_of = sent
            await asyncio.sleep(_PING_SECONDS)
