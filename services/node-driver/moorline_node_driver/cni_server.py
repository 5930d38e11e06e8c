"""Serves the Unix socket through which the chained plugin calls the driver."""

import asyncio
import contextlib
import logging
import os
import re
import socket
from collections.abc import AsyncIterator
from pathlib import Path

from moorline_common.runtime.tasks import task_scope
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.driver import Driver

_PASSED_ARGS = ("K8S_POD_NAMESPACE", "K8S_POD_NAME", "K8S_POD_INFRA_CONTAINER_ID", "K8S_POD_UID")
log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving(state_dir: Path, driver: Driver) -> AsyncIterator[None]:
    """Answers the chained plugin on `cni.sock` for the length of the block, with `ok` or an error message."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            try:
                request = (await reader.read()).decode(errors="replace")
                await _handle(driver, request.split("\0")[:-1])
                writer.write(b"ok")
            except (CniError, OSError) as error:
                writer.write(str(error).encode()[:4000])
            except Exception as error:  # one pod's config must not stop the driver for all
                log.exception("a call of the chained plugin failed")
                writer.write(f"internal error: {error!r}".encode()[:4000])
            await writer.drain()

    (state_dir / "cni.sock").unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    folder = os.open(state_dir, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{folder}/cni.sock")  # the whole path may be too long for a socket's name
    finally:
        os.close(folder)
    (state_dir / "cni.sock").chmod(0o600)
    async with task_scope() as tasks:

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            tasks.create_task(answer(reader, writer))

        with contextlib.closing(await asyncio.start_unix_server(accept, sock=listener)):
            yield


async def _handle(driver: Driver, fields: list[str]) -> None:
    if len(fields) != 5 or not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,127}", fields[1], re.ASCII):
        raise CniError("the plugin's request is malformed")
    command, sandbox_id, netns, args, expected = fields
    if command == "DEL":
        await driver.detach(sandbox_id)
    elif command == "CHECK":
        await driver.check(sandbox_id)
    else:
        pairs = (pair.partition("=") for pair in args.split(";"))
        given = {key: value for key, _, value in pairs}
        passed = ";".join(["IgnoreUnknown=1", *(f"{key}={given[key]}" for key in _PASSED_ARGS if key in given)])
        sandbox = Sandbox(id=sandbox_id, pod_uid=given.get("K8S_POD_UID", ""), netns=netns, args=passed)
        await driver.attach(sandbox, filter(None, expected.split(",")))
