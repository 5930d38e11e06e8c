"""nats-py's client, made safe on uvloop, and with a `flush` that covers all that was sent before it.

asyncio drops a write to a socket that has just been reset, and reports the reset next. uvloop raises RuntimeError,
which nats-py would pass to whoever publishes, or let end its attempts to reconnect.
"""

import asyncio
import contextlib

import nats.aio.client
from nats.aio.transport import TcpTransport, Transport


class _Socket(TcpTransport):
    def write(self, payload: bytes) -> None:
        self.writelines([payload])

    def writelines(self, payload: list[bytes]) -> None:
        if self._io_writer:
            with contextlib.suppress(RuntimeError):
                self._io_writer.writelines(payload)


class NatsClient(nats.aio.client.Client):
    @property
    def _transport(self) -> Transport | None:
        return self._socket

    @_transport.setter
    def _transport(self, fresh: Transport | None) -> None:
        self._socket = _Socket() if isinstance(fresh, TcpTransport) else fresh  # type: ignore[no-untyped-call]

    async def _send_ping(self, future: asyncio.Future[object] | None = None) -> None:
        """Writes the buffered commands first. nats-py lets the PING overtake them."""
        if self._transport and self.is_connected and self._pending:
            self._transport.writelines(self._pending)
            self._pending, self._pending_data_size = [], 0
        await super()._send_ping(future)
