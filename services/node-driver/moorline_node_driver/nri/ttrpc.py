"""The wire format of NRI: two ttrpc connections, multiplexed on one Unix socket.

On the first, the runtime calls the plugin. On the second, the plugin calls the runtime.
"""

import asyncio
import struct
from collections.abc import AsyncIterator
from typing import NamedTuple

from moorline_node_driver.protos import nri_pb2 as nri

UNKNOWN, UNIMPLEMENTED = 2, 12
"""gRPC's status codes."""
_TO_PLUGIN, _TO_RUNTIME = 1, 2
_REQUEST, _RESPONSE = 1, 2
_MULTIPLEXER_HEADER = struct.Struct(">II")
"""The connection, and the length."""
_FRAME_HEADER = struct.Struct(">IIBB")
"""The length, the stream, the type and flags."""


class Call(NamedTuple):
    stream: int
    method: str
    payload: bytes


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    def register(self, name: str, index: str) -> None:
        """Introduces the plugin. If the runtime refuses it, `calls` raises."""
        request = nri.Request(
            service="nri.pkg.api.v1alpha1.Runtime",
            method="RegisterPlugin",
            payload=nri.Registration(name=name, index=index).SerializeToString(),
        )
        self._send(_TO_RUNTIME, 1, _REQUEST, request.SerializeToString())

    async def calls(self) -> AsyncIterator[Call]:
        """Yields the runtime's calls. Raises ConnectionError when the connection ends."""
        unread = {_TO_PLUGIN: bytearray(), _TO_RUNTIME: bytearray()}
        while True:
            try:
                connection, size = _MULTIPLEXER_HEADER.unpack(await self._reader.readexactly(_MULTIPLEXER_HEADER.size))
                unread[connection] += await self._reader.readexactly(size)
            except asyncio.IncompleteReadError:
                raise ConnectionError("the container runtime hung up") from None
            while frame := _take_frame(unread[connection]):
                stream, body = frame
                if connection == _TO_PLUGIN:
                    request = nri.Request.FromString(body)
                    yield Call(stream, request.method, request.payload)
                elif (status := nri.Response.FromString(body).status).code:
                    raise ConnectionError(f"the container runtime refused the plugin: {status.message}")

    def answer(self, call: Call, payload: bytes = b"", code: int = 0, message: str = "") -> None:
        response = nri.Response(status=nri.Status(code=code, message=message), payload=payload)
        self._send(_TO_PLUGIN, call.stream, _RESPONSE, response.SerializeToString())

    def _send(self, connection: int, stream: int, kind: int, body: bytes) -> None:
        frame = _FRAME_HEADER.pack(len(body), stream, kind, 0) + body
        if not self._writer.is_closing():
            self._writer.write(_MULTIPLEXER_HEADER.pack(connection, len(frame)) + frame)


def _take_frame(unread: bytearray) -> tuple[int, bytes] | None:
    """Removes the first frame if it is whole, and returns its stream and its body."""
    if len(unread) < _FRAME_HEADER.size:
        return None
    size, stream, _, _ = _FRAME_HEADER.unpack_from(unread)
    end = _FRAME_HEADER.size + size
    if len(unread) < end:
        return None
    body = bytes(unread[_FRAME_HEADER.size : end])
    del unread[:end]
    return stream, body
