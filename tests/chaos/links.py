"""A TCP link on loopback that can be broken, frozen and slowed."""

import asyncio
import contextlib
import itertools
import time


class Link:
    """It listens on a port of its own, and passes each connection to the next of the targets that answers."""

    def __init__(self, targets):
        self.delay, self.port, self.broken = 0.0, 0, False
        self.flowing = asyncio.Event()
        """While it is clear, bytes are kept back, and arrive late."""
        self.flowing.set()
        self._targets, self._writers, self._tasks = itertools.cycle(targets), set(), set()
        self._tries = len(targets)

    @contextlib.asynccontextmanager
    async def open(self):
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        try:
            yield self
        finally:
            server.close()
            self.cut()
            self.flowing.set()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def cut(self):
        self.broken = True
        for writer in self._writers:
            writer.transport.abort()

    def heal(self):
        self.broken, self.delay = False, 0.0
        self.flowing.set()

    async def _serve(self, near_reader, near):
        self._tasks.add(task := asyncio.current_task())
        writers = {near}
        try:
            for port in itertools.islice(self._targets, 0 if self.broken else self._tries):
                with contextlib.suppress(OSError):
                    far_reader, far = await asyncio.open_connection("127.0.0.1", port)
                    writers.add(far)
                    self._writers |= writers
                    if not self.broken:
                        await asyncio.gather(self._carry(near_reader, far), self._carry(far_reader, near))
                    break
        finally:
            self._writers -= writers
            self._tasks.discard(task)
            for writer in writers:
                writer.close()

    async def _carry(self, reader, writer):
        chunks = asyncio.Queue()

        async def take():
            with contextlib.suppress(OSError):
                while data := await reader.read(1 << 18):
                    chunks.put_nowait((time.monotonic() + self.delay, data))
            chunks.put_nowait(None)

        async def give():
            while chunk := await chunks.get():
                if (wait := chunk[0] - time.monotonic()) > 0:
                    await asyncio.sleep(wait)
                await self.flowing.wait()
                if not writer.is_closing():
                    writer.write(chunk[1])
            writer.close()

        await asyncio.gather(take(), give())
