"""Serves the Unix socket through which the hook asks the driver to finish a sandbox's interfaces."""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from moorline_common.runtime.tasks import task_scope
from moorline_node_driver import netns
from moorline_node_driver.cni.runtime import CniError

_SOCKET = "hook.sock"
log = logging.getLogger(__name__)


class HookCall(NamedTuple):
    sandbox_id: str
    claim_uid: str
    netns: str | None
    """The path of the container's network namespace, if that is mounted."""


class StopSandbox(CniError):
    """Has the hook end the sandbox's process, which the driver cannot see. The kubelet then makes a new sandbox."""

    def __init__(self, pid: int, reason: str) -> None:
        super().__init__(f"stop {pid} {reason}")


@contextlib.asynccontextmanager
async def serving(state_dir: Path, confirm: Callable[[HookCall], Awaitable[None]]) -> AsyncIterator[None]:
    """Answers the hook for the length of the block, with `ok` or an error message."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            try:
                sandbox_id, inode, claim_uid = (await reader.read()).decode().split(" ")
                await confirm(HookCall(sandbox_id, claim_uid, netns.mounted_at(int(inode))))
                verdict = "ok"
            except (CniError, OSError) as error:
                verdict = str(error)
            except Exception as error:  # one pod's config must not stop the driver for all
                log.exception("a call of the hook failed")
                verdict = f"internal error: {error!r}"
            if not writer.is_closing():
                writer.write(verdict.encode()[:4000])
                await writer.drain()

    (state_dir / _SOCKET).unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{folder}/{_SOCKET}")  # the whole path may be too long for a socket's name
    finally:
        os.close(folder)
    (state_dir / _SOCKET).chmod(0o600)
    async with task_scope() as tasks:

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tasks.create_task(answer(reader, writer))

        with contextlib.closing(await asyncio.start_unix_server(accept, sock=listener)):
            yield
