"""nats-py's client, made safe on uvloop.

asyncio drops a write to a socket that has just been reset, and reports the reset next. uvloop raises RuntimeError,
which nats-py would pass to whoever publishes, or let end its attempts to reconnect.
"""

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
